// The QR decomposition, by Householder reflections.
#pragma once

#include "base/linalg/decompositions.h"
#include "base/linalg/eigen.h"

// After eigen.h, which configures Eigen.
#include <eigen3/Eigen/QR>

namespace grapnel {

template <typename T>
QrFactors<T> FactorQr(Matrix<T> a, Vectors vectors) {
  const int64_t rows = a.rows, inner = vectors == Vectors::kFull ? rows : std::min(rows, a.columns);
  if (a.values.empty()) return {Matrix<T>::Identity(rows, inner), Matrix<T>(inner, a.columns)};
  const double scale = Normalize(a);
  const Eigen::HouseholderQR<EigenMatrix<T>> householder(ToEigen(std::move(a)));
  QrFactors<T> qr{{}, Matrix<T>(inner, householder.cols())};
  for (int64_t i = 0; i < inner; ++i) {
    for (int64_t j = i; j < qr.r.columns; ++j) qr.r(i, j) = scale * householder.matrixQR()(i, j);
  }
  if (vectors == Vectors::kNone) return qr;
  EigenMatrix<T> q = ToEigen(Matrix<T>::Identity(rows, inner));
  householder.householderQ().applyThisOnTheLeft(q);
  qr.q = FromEigen(q);
  return qr;
}

}  // namespace grapnel
