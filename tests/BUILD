load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools:build_defs.bzl", "grapnel_binary", "grapnel_library", "grapnel_test")

package(default_testonly = True)

grapnel_library(
    name = "expect",
    srcs = ["expect.cc"],
    hdrs = ["expect.h"],
    visibility = ["//:__subpackages__"],
    deps = ["//graph"],
)

grapnel_library(
    name = "graph_text",
    srcs = ["graph_text.cc"],
    hdrs = ["graph_text.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":expect",
        "//ops",
    ],
)

grapnel_library(
    name = "records",
    srcs = ["records.cc"],
    hdrs = ["records.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":expect",
        "//formats",
    ],
)

grapnel_library(
    name = "rewrite_harness",
    srcs = ["rewrite_harness.cc"],
    hdrs = ["rewrite_harness.h"],
    visibility = ["//:__subpackages__"],
    deps = [
        ":graph_text",
        "//kernels/cpu",
        "//optimizers",
        "//runtime",
    ],
)

grapnel_test(
    name = "rewrite_harness_test",
    srcs = ["rewrite_harness_test.cc"],
    deps = [":rewrite_harness"],
)

sh_test(
    name = "cli_test",
    srcs = ["cli_test.py"],
    data = [
        "//docs:ops.md",
        "//tools:demo_model",
        "//tools:grapnel",
        "//tools:list_ops",
    ],
)

sh_test(
    name = "one_definition_test",
    srcs = ["one_definition_test.py"],
    data = ["//tools:one_definition.py"],
    env = {"PYTHONDONTWRITEBYTECODE": "1"},
)

sh_test(
    name = "outputs_test",
    srcs = ["outputs_test.py"],
    data = [
        "cli_test.py",
        "//tools:grapnel",
    ],
    env = {"PYTHONDONTWRITEBYTECODE": "1"},
)

sh_test(
    name = "sweeps_test",
    srcs = ["sweeps_test.py"],
    data = [
        "cli_test.py",
        "//tools:grapnel",
    ],
    env = {"PYTHONDONTWRITEBYTECODE": "1"},
)

sh_test(
    name = "verdicts_test",
    srcs = ["verdicts_test.py"],
    data = [
        "cli_test.py",
        "//tools:grapnel",
    ],
    env = {"PYTHONDONTWRITEBYTECODE": "1"},
)

sh_test(
    name = "tensorflow_process_test",
    srcs = ["tensorflow_process_test.py"],
    data = [
        "cli_test.py",
        "//clusters/tensorflow:fake_python.py",
        "//tools:grapnel",
    ],
    env = {"PYTHONDONTWRITEBYTECODE": "1"},
)

sh_test(
    name = "load_test",
    srcs = ["load_test.py"],
    data = [
        "cli_test.py",
        "//clusters/tensorflow:fake_python.py",
        "//tools:grapnel",
    ],
    env = {"PYTHONDONTWRITEBYTECODE": "1"},
    tags = ["grpc"],
)

sh_test(
    name = "tutorial_test",
    srcs = ["tutorial_test.py"],
    data = [
        "//docs:tutorial.md",
        "//tools:demo_model",
        "//tools:grapnel",
    ],
)

sh_test(
    name = "limits_test",
    srcs = ["limits_test.py"],
    data = [
        "cli_test.py",
        "//tools:grapnel",
    ],
    env = {"PYTHONDONTWRITEBYTECODE": "1"},
)

sh_test(
    name = "serve_test",
    srcs = ["serve_test.py"],
    data = [
        "cli_test.py",
        "//tests/gpu:libgrapnel_emulator.so",
        "//tools:grapnel",
    ],
    env = {"PYTHONDONTWRITEBYTECODE": "1"},
    tags = ["grpc"],
)

sh_test(
    name = "rest_test",
    srcs = ["rest_test.py"],
    data = [
        "cli_test.py",
        "//tools:grapnel",
    ],
    env = {"PYTHONDONTWRITEBYTECODE": "1"},
    tags = ["grpc"],
)

filegroup(
    name = "kernel_archives",
    srcs = ["//kernels/cpu"],
)

sh_test(
    name = "untrusted_model_test",
    srcs = ["untrusted_model_test.py"],
    data = [
        "cli_test.py",
        ":kernel_archives",
        "//tools:grapnel",
    ],
    env = {"PYTHONDONTWRITEBYTECODE": "1"},
)

grapnel_library(
    name = "random_graphs",
    srcs = [
        "dice.h",
        "random_graphs.cc",
        "random_layers.cc",
    ],
    hdrs = [
        "random_graphs.h",
        "random_layers.h",
    ],
    deps = [":rewrite_harness"],
)

grapnel_test(
    name = "random_graphs_test",
    srcs = ["random_graphs_test.cc"],
    deps = [":random_graphs"],
)

grapnel_binary(
    name = "write_random_layers",
    srcs = ["write_random_layers.cc"],
    deps = [
        ":random_graphs",
        "//formats",
        "//third_party:gtest_main",
    ],
)

grapnel_binary(
    name = "compare_random_graphs",
    srcs = ["compare_random_graphs.cc"],
    deps = [
        ":random_graphs",
        "//third_party:gtest_main",
    ],
)
