load("//tools:build_defs.bzl", "grapnel_library", "grapnel_test", "sources")

grapnel_library(
    name = "linalg",
    srcs = sources() + [
        "eigen.h",
        "eigen_hooks.h",
        "qr.h",
        "self_adjoint.h",
        "solvers.h",
        "svd.h",
    ],
    hdrs = [
        "decompositions.h",
        "matrix.h",
    ],
    # Eigen vectorizes by itself, so -O3 would only compile longer. Its rotations and the innermost
    # loops of its triangular solves are the exceptions, which the other two flags take care of.
    copts = [
        "-O2",
        "-fvect-cost-model=dynamic",
        "-fversion-loops-for-strides",
    ],
    deps = [
        "//base",
        "//third_party:eigen",
    ],
)

grapnel_test(
    name = "linalg_test",
    srcs = glob(["*_test.cc"]),
    deps = [":linalg"],
)
