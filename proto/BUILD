load(":proto_library.bzl", "grapnel_proto_library")

grapnel_proto_library(
    name = "graph",
    optimized = True,
)

grapnel_proto_library(
    name = "model",
    imports = ["graph"],
)

grapnel_proto_library(
    name = "config",
    imports = ["graph"],
)

grapnel_proto_library(
    name = "metadata",
    imports = ["graph"],
)

grapnel_proto_library(name = "device")

grapnel_proto_library(
    name = "server",
    imports = [
        "config",
        "graph",
    ],
)

grapnel_proto_library(
    name = "master",
    imports = [
        "config",
        "graph",
        "metadata",
    ],
)

grapnel_proto_library(
    name = "serving",
    imports = [
        "graph",
        "model",
    ],
    optimized = True,
)
