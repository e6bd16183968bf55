load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test", "sources")

grapnel_library(
    name = "formats",
    srcs = sources(),
    hdrs = glob(["*.h"]),
    deps = [
        "//ops",
        "//proto:graph",
        "//proto:model",
        "//proto:serving",
        "//third_party:farmhash",
        "//third_party:gif",
        "//third_party:isal",
        "//third_party:jpeg",
        "//third_party:png",
        "//third_party:snappy",
        "//third_party:zip",
        "//third_party:zlib",
    ],
)

grapnel_test(
    name = "formats_test",
    srcs = glob(
        ["*_test.cc"],
        exclude = ["requests_test.cc"],
    ),
    deps = [
        ":formats",
        "//tests:graph_text",
    ],
)

grapnel_test(
    name = "requests_test",
    srcs = ["requests_test.cc"],
    deps = [
        ":formats",
        "//tests:records",
    ],
)
