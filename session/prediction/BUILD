load("//tools:build_defs.bzl", "grapnel_library")

grapnel_library(
    name = "prediction",
    srcs = [
        "polled_http.cc",
        "prediction_client.cc",
    ],
    hdrs = [
        "polled_http.h",
        "prediction_client.h",
    ],
    deps = [
        "//proto:serving",
        "//session",
        "//session/rest",
        "//third_party:grpc",
    ],
)
