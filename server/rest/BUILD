load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test", "sources")

grapnel_library(
    name = "rest",
    srcs = sources(),
    hdrs = glob(
        ["*.h"],
        exclude = ["echo_model.h"],
    ),
    deps = [
        "//server",
        "//server/models:metrics",
        "//server/models:served_model",
        "//session/rest",
        "//third_party:re2",
        "//third_party:zlib",
    ],
)

grapnel_test(
    name = "rest_server_test",
    srcs = [
        "echo_model.h",
        "rest_server_test.cc",
    ],
    deps = [":rest"],
)
