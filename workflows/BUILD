load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test", "sources")

# Unoptimized: this code only puts other layers' work together.
grapnel_library(
    name = "workflows",
    srcs = sources(),
    hdrs = glob(["*.h"]),
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//clusters:remote_cluster",
        "//clusters:single_machine",
        "//clusters:virtual_cluster",
        "//clusters/tensorflow",
        "//costs",
        "//experiments",
        "//formats",
        "//session",
        "//session:run_config",
        "//session/prediction",
        "//third_party:json",
        "//workflows/display",
        "//workflows/report",
    ],
)

grapnel_test(
    name = "workflows_test",
    srcs = glob(
        ["*_test.cc"],
        exclude = [
            "precision_test.cc",
            "requests_test.cc",
        ],
    ),
    deps = [
        ":workflows",
        "//tests:graph_text",
    ],
)

grapnel_test(
    name = "requests_test",
    srcs = ["requests_test.cc"],
    deps = [
        ":workflows",
        "//tests:graph_text",
        "//tests:records",
    ],
)

grapnel_test(
    name = "precision_test",
    srcs = ["precision_test.cc"],
    deps = [
        ":workflows",
        "//tests:graph_text",
    ],
)
