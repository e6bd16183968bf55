load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test")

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

_VERSIONS = [
    "asset_copies",
    "example_signatures",
    "loaded_version",
    "served_signature",
    "truncation_guard",
    "version_folders",
    "version_manager",
    "warm_up",
]

grapnel_library(
    name = "versions",
    srcs = [name + ".cc" for name in _VERSIONS],
    hdrs = [name + ".h" for name in _VERSIONS] + ["version_policy.h"],
    deps = [
        ":served_model",
        "//server",
    ],
)

_PREDICTION_SERVICE = [
    "keyed_tensors",
    "prediction_service",
    "request_size",
]

grapnel_library(
    name = "prediction_service",
    srcs = [name + ".cc" for name in _PREDICTION_SERVICE],
    hdrs = [name + ".h" for name in _PREDICTION_SERVICE],
    deps = [
        ":metrics",
        ":versions",
    ],
)

grapnel_library(
    name = "model_server",
    srcs = ["model_server.cc"],
    hdrs = ["model_server.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":prediction_service",
        "//server/rest",
    ],
)

grapnel_test(
    name = "model_server_test",
    srcs = [
        "prediction_service_test.cc",
        "test_support.h",
        "version_manager_test.cc",
    ],
    deps = [
        ":prediction_service",
        "//tests:graph_text",
    ],
)
