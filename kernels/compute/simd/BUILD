load("//kernels/compute/simd:isa.bzl", "isa_libraries")
load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test")

grapnel_library(
    name = "isa",
    srcs = ["isa.cc"],
    hdrs = ["isa.h"],
)

grapnel_library(
    name = "vectorized",
    hdrs = [
        "flat_loop.h",
        "vectorized.h",
    ],
    deps = [":isa"],
)

grapnel_library(
    name = "float_loop_source",
    hdrs = [
        "chain_loop.h",
        "flat_loop.h",
        "float_loop_table.h",
    ],
    textual_hdrs = glob(["*.inc"]),
    deps = ["//ops:scalar_function"],
)

isa_libraries(
    name = "float_loops",
    deps = [":float_loop_source"],
)

grapnel_library(
    name = "float_loops",
    srcs = ["float_loops.cc"],
    hdrs = ["float_loops.h"],
    deps = [
        ":float_loop_source",
        ":float_loops_avx2",
        ":float_loops_avx512",
        ":float_loops_baseline",
        ":isa",
    ],
)

grapnel_test(
    name = "float_loops_test",
    srcs = ["float_loops_test.cc"],
    deps = [":float_loops"],
)
