load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test", "sources")

_RUN_CONFIG = [
    "config_json",
    "run_config",
    "tpu_config",
]

grapnel_library(
    name = "config",
    srcs = ["config.cc"],
    hdrs = [
        "config.h",
        "settings.h",
    ],
    deps = [
        "//optimizers",
        "//optimizers:config",
        "//proto:config",
    ],
)

grapnel_library(
    name = "session",
    srcs = sources(exclude = [name + ".cc" for name in _RUN_CONFIG + ["config"]]),
    hdrs = glob(
        ["**/*.h"],
        exclude = [name + ".h" for name in _RUN_CONFIG + [
            "config",
            "settings",
        ]],
    ),
    visibility = ["//visibility:public"],
    deps = [
        ":config",
        "//costs",
        "//engine",
        "//formats",
        "//proto:master",
        "//proto:metadata",
        "//runtime/gpu",
        "//third_party:grpc",
        "//third_party:icu",
        "//third_party:openssl",
        "//third_party:re2",
    ],
)

grapnel_test(
    name = "session_test",
    srcs = ["session_test.cc"],
    deps = [
        ":session",
        "//tests:graph_text",
    ],
)

# Unoptimized: it runs once, and JSON is slow to compile.
grapnel_library(
    name = "run_config",
    srcs = [name + ".cc" for name in _RUN_CONFIG],
    hdrs = [name + ".h" for name in _RUN_CONFIG],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//base",
        "//proto:config",
        "//third_party:json",
    ],
)

grapnel_test(
    name = "run_config_test",
    srcs = ["run_config_test.cc"],
    deps = [":run_config"],
)

grapnel_test(
    name = "serving_test",
    srcs = glob(["serving/*_test.cc"]),
    deps = [
        ":session",
        "//tests:graph_text",
    ],
)
