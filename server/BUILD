load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test", "sources")

grapnel_library(
    name = "server",
    srcs = sources(),
    hdrs = glob(
        ["*.h"],
        exclude = ["test_support.h"],
    ),
    visibility = ["//visibility:public"],
    deps = [
        "//proto:master",
        "//proto:server",
        "//session",
        "//third_party:grpc",
    ],
)

grapnel_test(
    name = "server_test",
    srcs = glob(["*_test.cc"]) + ["test_support.h"],
    tags = ["grpc"],
    deps = [
        ":server",
        "//clusters:remote_cluster",
        "//tests:graph_text",
    ],
)
