"""Matrix decompositions, solvers and Fourier transforms."""

import numpy as np
import tensorflow as tf
from toolkit import COMPLEX, HALVES, INDICES, NUMBERS, case

TYPES = [tf.float32, tf.float64, *COMPLEX]
LOOSE = {"rtol": 1e-3, "atol": 1e-4}


def adjoint(a):
    return np.conj(np.swapaxes(a, -1, -2))


def conditioned(g, dtype, batch, rows, columns=None):
    """Random, with a diagonal that keeps it far from singular."""
    columns = rows if columns is None else columns
    return g.array(g.tensor(dtype, [*batch, rows, columns], -1, 1) + 4 * np.eye(rows, columns), dtype)


def shuffled(g):
    """Square matrices that need pivoting."""
    size = g.dim()
    return conditioned(g, g.dtype(among=TYPES), g.shape((0, 2)), size)[..., g.rng.permutation(size), :]


@case("Cholesky", **LOOSE)
def cholesky(g):
    a = shuffled(g)
    if np.iscomplexobj(a) or g.flag(0.7):
        return g.call(a @ adjoint(a))
    # Where it fails, TensorFlow leaves the upper triangle uninitialized, and has no complex NaN.
    return g.raw("MatrixBandPart", g.call(-(a @ adjoint(a))), -1, 0)


@case("CholeskyGrad", **LOOSE)
def cholesky_gradient(g):
    factor = conditioned(g, g.dtype(), g.shape((0, 2)), g.dim(1))
    return g.call(factor, g.tensor(factor.dtype, factor.shape))


@case("MatrixDeterminant LogMatrixDeterminant", **LOOSE)
def determinant(g):
    a = shuffled(g)
    return g.call(a if g.flag(0.8) else a * 0)


@case("Lu", **LOOSE)
def lu(g):
    return g.call(shuffled(g), output_idx_type=g.pick(INDICES))


@case("MatrixInverse", **LOOSE)
def inverse(g):
    return g.call(shuffled(g), adjoint=g.flag())


@case("MatrixSolve", **LOOSE)
def solve(g):
    a = shuffled(g)
    return g.call(a, g.tensor(a.dtype, [*a.shape[:-1], g.dim()]), adjoint=g.flag())


@case("MatrixTriangularSolve", **LOOSE)
def triangular_solve(g):
    dtype, size, (left, right) = g.dtype(among=TYPES), g.dim(), g.broadcastable(rank=(0, 2))
    a, b = conditioned(g, dtype, left, size), g.tensor(dtype, [*right, size, g.dim()])
    return g.call(a, b, lower=g.flag(), adjoint=g.flag())


@case("MatrixSolveLs", **LOOSE)
def least_squares(g):
    a, fast = conditioned(g, g.dtype(among=TYPES), g.shape((0, 2)), g.dim(1), g.dim(1)), g.flag()
    if not fast and g.flag():
        a[..., 0] = 0
    return g.call(a, g.tensor(a.dtype, [*a.shape[:-1], g.dim()]), np.float64(g.pick(0, 0.5)), fast=fast)


@case("Qr", **LOOSE)
def qr(g):
    return g.call(g.tensor(g.dtype(among=TYPES), g.shape((2, 3), low=1)), full_matrices=g.flag())


# Singular vectors and eigenvectors are fixed only up to phase, so their properties are compared.
@case("Svd", **LOOSE)
def svd(g):
    a = g.tensor(g.dtype(among=TYPES), g.shape((2, 3), low=1, high=7))
    if g.flag(0.3):
        a[..., 0] = a[..., -1]
    if g.flag(0.3):
        return g.call(a, compute_uv=False, full_matrices=g.flag())[0]
    s, u, v = g.call(a, compute_uv=True, full_matrices=g.flag())
    rank = min(a.shape[-2:])
    product = tf.matmul(u[..., :rank] * s[..., None, :], v[..., :rank], adjoint_b=True)
    return s, product, tf.matmul(u, u, adjoint_a=True), tf.matmul(v, v, adjoint_a=True)


@case("SelfAdjointEigV2", **LOOSE)
def self_adjoint_eig(g):
    a = shuffled(g)
    a = np.tril(a + adjoint(a))
    if g.flag(0.3):
        return g.call(a, compute_v=False)[0]
    e, v = g.call(a, compute_v=True)
    return e, tf.matmul(v * e[..., None, :], v, adjoint_b=True), tf.matmul(v, v, adjoint_a=True)


# Float32 matrices of this size take another path.
@case("Cholesky MatrixInverse MatrixSolve MatrixTriangularSolve LogMatrixDeterminant Lu Qr", **LOOSE)
def larger_matrices(g):
    size = g.int(32, 40)
    a = conditioned(g, tf.float32, [], size) + 4 * np.eye(size, dtype=np.float32)
    if g.op == "Cholesky":
        return g.call(a @ a.T)
    if g.op != "MatrixTriangularSolve":
        a = a[g.rng.permutation(size)]
    return g.call(a, g.tensor(tf.float32, [size, g.dim(1)])) if "Solve" in g.op else g.call(a)


@case("Svd SelfAdjointEigV2", **LOOSE)
def larger_spectra(g):
    size = g.int(32, 40)
    a = g.tensor(tf.float32, [size, size], -1, 1)
    if g.op == "Svd":
        s, u, v = g.call(a[:, : g.int(32, size)], compute_uv=True)
    else:
        s, u = g.call(a + a.T, compute_v=True)
        v = u
    return s, tf.matmul(u * s, v, transpose_b=True)


@case("Cross")
def cross(g):
    dtype, shape = g.dtype(among=[t for t in NUMBERS if t not in HALVES]), g.shape((0, 2)) + [3]
    return g.call(g.tensor(dtype, shape), g.tensor(dtype, shape))


def transformed_sizes(g):
    axes = int(g.op[-2]) if g.op.endswith("D") else 1
    return g.shape(axes, low=1, high=40 if axes == 1 else 8)


@case("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", atol=1e-4)
def fourier(g):
    return g.call(g.tensor(g.pick(COMPLEX), g.shape((0, 2)) + transformed_sizes(g)))


@case("RFFT RFFT2D RFFT3D", atol=1e-4)
def real_fourier(g):
    dtype, lengths = g.pick(COMPLEX), transformed_sizes(g)
    shape = g.shape((0, 2)) + [length + g.int(0, 2) for length in lengths]
    return g.call(g.tensor(dtype.real_dtype, shape), np.int32(lengths), Tcomplex=dtype)


@case("IRFFT IRFFT2D IRFFT3D", atol=1e-4)
def inverse_real_fourier(g):
    dtype, lengths = g.pick(COMPLEX), transformed_sizes(g)
    shape = g.shape((0, 2)) + [size + g.int(0, 2) for size in [*lengths[:-1], lengths[-1] // 2 + 1]]
    return g.call(g.tensor(dtype, shape), np.int32(lengths), Treal=dtype.real_dtype)


# A line or two of this length is transformed as a matrix, unless the length is a prime.
@case("FFT IFFT RFFT IRFFT", atol=1e-3)
def long_fourier(g):
    length, batch = g.pick(1024, 1031, 1200, 1155), g.pick([], [2])
    if g.op == "RFFT":
        return g.call(g.tensor(tf.float32, [*batch, length + g.int(0, 1)]), np.int32([length]))
    if g.op == "IRFFT":
        return g.call(g.tensor(tf.complex64, [*batch, length // 2 + 1]), np.int32([length]))
    return g.call(g.tensor(tf.complex64, [*batch, length]))
