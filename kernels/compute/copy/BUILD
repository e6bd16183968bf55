load("//tools:build_defs.bzl", "grapnel_library", "sources")

grapnel_library(
    name = "copy",
    srcs = sources(),
    hdrs = glob(["*.h"]),
    deps = [
        "//base",
        "//kernels/compute/simd:vectorized",
    ],
)
