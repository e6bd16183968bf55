load("//tools:build_defs.bzl", "grapnel_library", "sources")

KERNEL_INTERFACE = [
    "handles.cc",
    "kernel.cc",
    "kernel_evaluator.cc",
    "kernel_registry.cc",
    "loop_cache.cc",
    "resources.cc",
    "run_kernel.cc",
    "variant_object.cc",
    "weight_cache.cc",
]

KERNEL_HEADERS = [
    "function_value.h",
    "handles.h",
    "kernel.h",
    "kernel_evaluator.h",
    "loop_cache.h",
    "resources.h",
    "run_kernel.h",
    "truth.h",
    "variant_object.h",
    "weight_cache.h",
]

grapnel_library(
    name = "kernel",
    srcs = KERNEL_INTERFACE,
    hdrs = KERNEL_HEADERS,
    deps = ["//graph"],
)

grapnel_library(
    name = "runtime",
    srcs = sources(exclude = KERNEL_INTERFACE),
    hdrs = glob(
        ["*.h"],
        exclude = KERNEL_HEADERS,
    ),
    deps = [
        ":kernel",
        "//ops",
    ],
)
