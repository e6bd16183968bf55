load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test", "sources")

grapnel_library(
    name = "cpu",
    srcs = sources(),
    hdrs = glob(["**/*.h"]),
    deps = [
        "//kernels/compute/simd:float_loops",
        "//kernels/compute/simd:vectorized",
        "//kernels/compute/copy",
        "//kernels/compute/dense",
        "//kernels/compute/narrow",
        "//base/linalg",
        "//formats",
        "//ops",
        "//proto:graph",
        "//runtime:kernel",
        "//third_party:farmhash",
        "//third_party:icu",
        "//third_party:re2",
        "//third_party:xxhash",
        "//third_party:zlib",
    ],
)

grapnel_test(
    name = "cpu_test",
    srcs = glob(["**/*_test.cc"]),
    deps = [
        ":cpu",
        "//tests:graph_text",
    ],
)
