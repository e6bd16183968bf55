load("//tools:build_defs.bzl", "grapnel_library")

grapnel_library(
    name = "prediction",
    srcs = ["prediction_client.cc"],
    hdrs = ["prediction_client.h"],
    deps = [
        "//proto:serving",
        "//session",
        "//session/rest",
        "//third_party:grpc",
    ],
)
