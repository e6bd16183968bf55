load("//tools:build_defs.bzl", "grapnel_library", "sources")

# Unoptimized: JSON is slow to compile.
grapnel_library(
    name = "render",
    srcs = sources() + [
        "parts.h",
        "requests.h",
    ],
    hdrs = [
        "render.h",
        "sweeps.h",
    ],
    copts = [
        "-O0",
        "-U_FORTIFY_SOURCE",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//third_party:json",
        "//workflows",
        "//workflows/display",
    ],
)
