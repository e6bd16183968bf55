load(":build_defs.bzl", "grapnel_binary", "grapnel_library")

# Unoptimized: this code only parses flags and prints, and CLI11 is slow to compile.
grapnel_library(
    name = "cli",
    srcs = glob(["cli/*.cc"]),
    hdrs = glob(["cli/*.h"]),
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    deps = [
        "//commands",
        "//formats",
        "//server",
        "//server/models:model_server",
        "//third_party:cli11",
    ],
)

grapnel_binary(
    name = "grapnel",
    srcs = ["grapnel.cc"],
    visibility = ["//visibility:public"],
    deps = [
        # do not sort
        "//third_party:archives",
        ":cli",
    ],
)

grapnel_binary(
    name = "demo_model",
    srcs = ["demo_model.cc"],
    visibility = ["//tests:__pkg__"],
    deps = [
        "//formats",
        "//ops",
    ],
)

grapnel_binary(
    name = "list_ops",
    srcs = ["list_ops.cc"],
    visibility = ["//tests:__pkg__"],
    deps = ["//engine"],
)

grapnel_binary(
    name = "fit_gpu",
    srcs = ["fit_gpu.cc"],
    deps = ["//costs"],
)

exports_files(["one_definition.py"])
