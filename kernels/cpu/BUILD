load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test", "sources")

grapnel_library(
    name = "cpu",
    srcs = sources(),
    hdrs = glob(["*.h"]),
    deps = [
        "//kernels/cpu/simd:float_loops",
        "//kernels/cpu/image",
        "//kernels/cpu/copy",
        "//kernels/cpu/dense",
        "//kernels/cpu/training",
        "//formats",
        "//ops",
        "//proto:graph",
        "//runtime:kernel",
        "//third_party:farmhash",
        "//third_party:icu",
        "//third_party:re2",
        "//third_party:zlib",
    ],
)

grapnel_test(
    name = "math_test",
    srcs = ["math_test.cc"],
    deps = [
        ":cpu",
        "//tests:graph_text",
    ],
)

grapnel_test(
    name = "array_test",
    srcs = ["array_test.cc"],
    deps = [
        ":cpu",
        "//tests:graph_text",
    ],
)

grapnel_test(
    name = "regex_replace_test",
    srcs = ["regex_replace_test.cc"],
    deps = [":cpu"],
)
