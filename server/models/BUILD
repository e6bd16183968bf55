load("//tools:build_defs.bzl", "grapnel_library")

grapnel_library(
    name = "served_model",
    hdrs = ["served_model.h"],
    deps = [
        "//base",
        "//proto:serving",
    ],
)

grapnel_library(
    name = "metrics",
    srcs = ["metrics.cc"],
    hdrs = ["metrics.h"],
    deps = [
        ":served_model",
        "//server",
    ],
)
