load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test")

# Each part of the page as one C++ string literal.
[
    genrule(
        name = part,
        srcs = files,
        outs = [part + ".inc"],
        cmd = """{ printf 'R"page('; cat $(SRCS); printf ')page"\\n'; } > $@""",
    )
    for part, files in {
        "html": ["page.html"],
        "script": [
            "elements.js",
            "tables.js",
            "charts.js",
            "scope_graph.js",
            "page.js",
        ],
        "style": ["page.css"],
    }.items()
]

grapnel_library(
    name = "report",
    srcs = [
        "advice.cc",
        "hot_spots.cc",
        "html.inc",
        "load_data.cc",
        "page.cc",
        "rewrites.cc",
        "script.inc",
        "source_graph.cc",
        "step_profile.cc",
        "style.inc",
    ],
    hdrs = glob(["*.h"]),
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//costs",
        "//experiments",
        "//ops",
        "//workflows/display",
    ],
)

grapnel_test(
    name = "report_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":report",
        "//tests:graph_text",
    ],
)
