// Eigen's core, made to obey the current KernelScope. Include it before any other part of Eigen.
// It takes seconds to compile, so nothing outside this folder does.
#pragma once

#include <algorithm>
#include <cmath>

#include "base/linalg/eigen_hooks.h"
#include "base/linalg/matrix.h"

// These templates differ from those of a program that links both grapnel and a plain Eigen.
#ifndef Eigen
#define Eigen GrapnelEigen
#endif
#define EIGEN_MPL2_ONLY
#define EIGEN_NO_IO
#define eigen_assert(...) \
  (::grapnel::eigen_hooks::PollsIn(__FILE__) ? ::grapnel::eigen_hooks::Poll() : void())

// Eigen reaches malloc and free through this macro.
#include <eigen3/Eigen/src/Core/util/Macros.h>
#undef EIGEN_USING_STD
#define EIGEN_USING_STD(function) using ::grapnel::eigen_hooks::function;

#include <eigen3/Eigen/Core>

namespace grapnel {

// Column-major. Each further matrix type would compile Eigen's kernels again.
template <typename T>
using EigenMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

// A band of rows at a time, so that both sides use whole cache lines.
template <typename T>
void CopyTransposed(const T* from, int64_t rows, int64_t columns, T* to) {
  constexpr int64_t kBand = 8;
  for (int64_t first = 0; first < rows && columns > 0; first += kBand) {
    eigen_hooks::Poll();
    const int64_t end = std::min(first + kBand, rows);
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = first; i < end; ++i) to[j * rows + i] = from[i * columns + j];
    }
  }
}

// Frees `a`.
template <typename T>
EigenMatrix<T> ToEigen(Matrix<T> a) {
  EigenMatrix<T> copy(a.rows, a.columns);
  CopyTransposed(a.values.data(), a.rows, a.columns, copy.data());
  a = {};
  return copy;
}

template <typename T>
Matrix<T> FromEigen(const EigenMatrix<T>& a) {
  Matrix<T> copy(a.rows(), a.cols());
  CopyTransposed(a.data(), copy.columns, copy.rows, copy.values.data());
  return copy;
}

// Divides `a` by a power of two near its largest element, so that squares neither overflow nor
// vanish, and gives that power.
template <typename T>
double Normalize(Matrix<T>& a) {
  double largest = 0;
  for (const T& value : a.values) largest = std::max<double>(largest, std::abs(value));
  if (!std::isnormal(largest)) return 1;
  const double scale = std::ldexp(1, std::ilogb(largest));
  for (T& value : a.values) value /= scale;
  return scale;
}

template <typename T>
bool IsFinite(const Matrix<T>& a) {
  return std::ranges::all_of(
      a.values, [](T x) { return std::isfinite(std::real(x)) && std::isfinite(std::imag(x)); });
}

}  // namespace grapnel
