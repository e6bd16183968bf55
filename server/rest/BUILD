load("//tools:build_defs.bzl", "grapnel_library", "sources")

grapnel_library(
    name = "rest",
    srcs = sources(),
    hdrs = glob(["*.h"]),
    deps = [
        "//server",
        "//server/models:metrics",
        "//server/models:served_model",
        "//session/rest",
        "//third_party:re2",
        "//third_party:zlib",
    ],
)
