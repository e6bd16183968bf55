load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test", "sources")

grapnel_library(
    name = "experiments",
    srcs = sources(),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//clusters:cluster",
        "//clusters:virtual_cluster",
        "//engine",
    ],
)

grapnel_test(
    name = "experiments_test",
    srcs = glob(
        ["*_test.cc"],
        exclude = ["requests_test.cc"],
    ),
    deps = [
        ":experiments",
        "//clusters:single_machine",
        "//tests:rewrite_harness",
    ],
)

grapnel_test(
    name = "requests_test",
    srcs = ["requests_test.cc"],
    deps = [
        ":experiments",
        "//tests:graph_text",
    ],
)
