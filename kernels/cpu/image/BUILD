load("//tools:build_defs.bzl", "grapnel_library", "sources")

grapnel_library(
    name = "image",
    srcs = sources(),
    hdrs = glob(["*.h"]),
    hot = True,
    deps = ["//base"],
)
