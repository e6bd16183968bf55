load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test")

_JSON = [
    "json_document",
    "json_scalars",
    "tensor_json",
]

# Optimized as a step is: a request can hold a million numbers.
grapnel_library(
    name = "json",
    srcs = [name + ".cc" for name in _JSON],
    hdrs = [name + ".h" for name in _JSON],
    copts = [
        "-O2",
        "-fvect-cost-model=dynamic",
    ],
    deps = [
        "//base",
        "//third_party:icu",
        "//third_party:rapidjson",
    ],
)

_HTTP = [
    "http_client",
    "http_message",
    "http_reader",
    "rest_requests",
    "socket_stream",
]

grapnel_library(
    name = "rest",
    srcs = [name + ".cc" for name in _HTTP],
    hdrs = [name + ".h" for name in _HTTP],
    deps = [
        ":json",
        "//proto:serving",
        "//session",
        "//third_party:beast",
        "//third_party:openssl",
    ],
)

grapnel_test(
    name = "tensor_json_test",
    srcs = ["tensor_json_test.cc"],
    deps = [":json"],
)
