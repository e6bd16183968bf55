// The singular value decomposition, by Jacobi rotations.
#pragma once

#include "base/linalg/decompositions.h"
#include "base/linalg/eigen.h"

// After eigen.h, which configures Eigen.
#include <eigen3/Eigen/SVD>

namespace grapnel {

template <typename T>
SvdFactors<T> FactorSquare(Matrix<T> a, bool wants_vectors) {
  const Eigen::JacobiSVD<EigenMatrix<T>, Eigen::NoQRPreconditioner> svd(
      ToEigen(std::move(a)), wants_vectors ? Eigen::ComputeFullU | Eigen::ComputeFullV : 0);
  const auto& values = svd.singularValues();
  return {{values.data(), values.data() + values.size()},
          wants_vectors ? FromEigen(svd.matrixU()) : Matrix<T>(),
          wants_vectors ? FromEigen(svd.matrixV()) : Matrix<T>()};
}

// Through the triangle of a QR decomposition. Eigen's own preconditioner would compile QR again.
template <typename T>
SvdFactors<T> FactorTall(Matrix<T> a, Vectors vectors) {
  const int64_t size = a.columns;
  QrFactors<T> qr = FactorQr(std::move(a), vectors);
  SvdFactors<T> svd = FactorSquare(qr.r.Corner(size, size), vectors != Vectors::kNone);
  if (vectors == Vectors::kNone) return svd;
  const Matrix<T> thin = Multiply(qr.q.Corner(qr.q.rows, size), svd.u);
  svd.u = std::move(qr.q);
  for (int64_t i = 0; i < thin.rows; ++i) std::copy_n(thin.row(i), size, svd.u.row(i));
  return svd;
}

// Jacobi's sweeps are slow, so the eigenvectors of adjoint(a) × a first make the columns nearly
// orthogonal. They are unitary, so their own error costs sweeps and no accuracy.  Eigen's
// divide-and-conquer SVD needs no such help, but is very slow to compile.
template <typename T>
SvdFactors<T> FactorPreconditioned(Matrix<T> a, Vectors vectors) {
  constexpr int64_t kLeastColumns = 16;  // Below this, the sweeps are cheap.
  std::optional<Eigensystem<double, T>> guess;
  if (a.columns >= kLeastColumns) guess = DiagonalizeSelfAdjoint(Multiply(a.Adjoint(), a), true);
  if (!guess) {
    return a.rows == a.columns ? FactorSquare(std::move(a), vectors != Vectors::kNone)
                               : FactorTall(std::move(a), vectors);
  }
  Matrix<T>& v = guess->vectors;
  for (int64_t i = 0; i < v.rows; ++i) std::reverse(v.row(i), v.row(i + 1));
  a = Multiply(a, v);
  SvdFactors<T> svd = FactorTall(std::move(a), vectors);
  if (vectors != Vectors::kNone) svd.v = Multiply(v, svd.v);
  return svd;
}

template <typename T>
SvdFactors<T> FactorSvd(Matrix<T> a, Vectors vectors) {
  const int64_t size = std::min(a.rows, a.columns);
  if (size == 0 || !IsFinite(a)) {
    constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
    const auto factor = [&](int64_t rows) {
      if (vectors == Vectors::kNone) return Matrix<T>();
      Matrix<T> unitary = Matrix<T>::Identity(rows, vectors == Vectors::kFull ? rows : size);
      if (size > 0) std::ranges::fill(unitary.values, kNan);
      return unitary;
    };
    return {std::vector(size, kNan), factor(a.rows), factor(a.columns)};
  }
  const bool is_wide = a.rows < a.columns;
  if (is_wide) a = a.Adjoint();
  const double scale = Normalize(a);
  SvdFactors<T> svd = FactorPreconditioned(std::move(a), vectors);
  for (double& value : svd.values) value *= scale;
  if (is_wide) std::swap(svd.u, svd.v);
  return svd;
}

}  // namespace grapnel
