// GEMM, triangular solves, LU and Cholesky, which share Eigen's GEMM kernel.
#pragma once

#include "base/linalg/decompositions.h"
#include "base/linalg/eigen.h"
#include "base/thread_pool.h"

// After eigen.h, which configures Eigen.
#include <eigen3/Eigen/Cholesky>
#include <eigen3/Eigen/LU>

namespace grapnel {

// Up to this size, plain loops finish before Eigen has set up its blocks.
inline constexpr int64_t kLargestPlainMatrix = 12;

// The same memory, read by columns.
template <typename T>
auto TransposeOf(const Matrix<T>& a) {
  return Eigen::Map<const EigenMatrix<T>>(a.values.data(), a.columns, a.rows);
}
template <typename T>
auto TransposeOf(Matrix<T>& a) {
  return Eigen::Map<EigenMatrix<T>>(a.values.data(), a.columns, a.rows);
}

template <typename T>
Matrix<T> Multiply(const Matrix<T>& a, const Matrix<T>& b) {
  Matrix<T> c(a.rows, b.columns);
  TransposeOf(c).noalias() += TransposeOf(b) * TransposeOf(a);
  return c;
}

template <typename T>
void Substitute(const Matrix<T>& a, Triangle triangle, Matrix<T>& b) {
  const bool is_upper = triangle == Triangle::kUpper;
  for (int64_t step = 0; step < a.rows; ++step) {
    const int64_t i = is_upper ? a.rows - 1 - step : step;
    for (int64_t k = is_upper ? i + 1 : 0; k < (is_upper ? a.rows : i); ++k) {
      for (int64_t j = 0; j < b.columns; ++j) b(i, j) -= a(i, k) * b(k, j);
    }
    for (int64_t j = 0; j < b.columns && triangle != Triangle::kUnitLower; ++j) b(i, j) /= a(i, i);
  }
}

template <typename T>
LuFactors<T> Eliminate(Matrix<T> a) {
  std::vector<int64_t> order(a.rows);
  for (int64_t i = 0; i < a.rows; ++i) order[i] = i;
  bool is_odd = false;
  for (int64_t k = 0; k < a.rows; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (std::abs(a(i, k)) > std::abs(a(pivot, k))) pivot = i;
    }
    if (pivot != k) {
      std::swap_ranges(a.row(k), a.row(k + 1), a.row(pivot));
      std::swap(order[k], order[pivot]);
      is_odd = !is_odd;
    }
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (a(k, k) != T()) a(i, k) /= a(k, k);
      for (int64_t j = k + 1; j < a.rows; ++j) a(i, j) -= a(i, k) * a(k, j);
    }
  }
  return {std::move(a), std::move(order), is_odd};
}

template <typename T>
std::optional<Matrix<T>> EliminateSymmetric(Matrix<T> a) {
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      T rest = a(i, j);
      for (int64_t k = 0; k < j; ++k) rest -= a(i, k) * Eigen::numext::conj(a(j, k));
      if (j == i && std::real(rest) <= 0) return std::nullopt;
      a(i, j) = j == i ? std::sqrt(std::real(rest)) : rest / std::real(a(j, j));
    }
    std::fill(a.row(i) + i + 1, a.row(i + 1), T());
  }
  return a;
}

// As transpose(x) × transpose(a) = transpose(b), which needs no copy.
template <typename T>
Matrix<T> SolveTriangular(const Matrix<T>& a, Triangle triangle, Matrix<T> b) {
  if (b.values.empty()) return b;
  if (std::max(b.rows, b.columns) <= kLargestPlainMatrix) {
    Substitute(a, triangle, b);
    return b;
  }
  const auto solve = [&]<int kMode>() {
    TransposeOf(a).template triangularView<kMode>().template solveInPlace<Eigen::OnTheRight>(
        TransposeOf(b));
  };
  if (triangle == Triangle::kLower) solve.template operator()<Eigen::Upper>();
  if (triangle == Triangle::kUnitLower) solve.template operator()<Eigen::UnitUpper>();
  if (triangle == Triangle::kUpper) solve.template operator()<Eigen::Lower>();
  return b;
}

template <typename T>
bool LuFactors<T>::is_singular() const {
  for (int64_t i = 0; i < factors.rows; ++i) {
    if (factors(i, i) == 0.0) return true;
  }
  return false;
}

template <typename T>
Matrix<T> LuFactors<T>::Solve(const Matrix<T>& b) const {
  Matrix<T> x(b.rows, b.columns);
  for (int64_t i = 0; i < b.rows; ++i) std::copy_n(b.row(order[i]), b.columns, x.row(i));
  return SolveTriangular(factors, Triangle::kUpper,
                         SolveTriangular(factors, Triangle::kUnitLower, std::move(x)));
}

// A band of columns at a time. The lower factor's inverse is a triangle too, which saves two thirds
// of that solve.
template <typename T>
Matrix<T> LuFactors<T>::Inverse(ThreadPool& pool) const {
  const int64_t size = factors.rows, band = std::max<int64_t>(64, size / 16);
  Matrix<T> x = Matrix<T>::Identity(size, size);
  if (size <= band) return Solve(x);
  pool.Run((size + band - 1) / band, [&](int64_t task, int) {
    const auto solve = [&]<int kMode>(int64_t first_row) {
      const int64_t first = task * band, rest = size - first_row;
      TransposeOf(factors)
          .bottomRightCorner(rest, rest)
          .template triangularView<kMode>()
          .template solveInPlace<Eigen::OnTheRight>(
              TransposeOf(x).block(first, first_row, std::min(band, size - first), rest));
    };
    solve.template operator()<Eigen::UnitUpper>(task * band);
    solve.template operator()<Eigen::Lower>(0);
  });
  std::vector<T> row(size);
  for (int64_t i = 0; i < size; ++i) {
    std::copy_n(x.row(i), size, row.data());
    for (int64_t j = 0; j < size; ++j) x(i, order[j]) = row[j];
  }
  return x;
}

template <typename T>
LuFactors<T> FactorLu(Matrix<T> a) {
  if (a.rows <= kLargestPlainMatrix) return Eliminate(std::move(a));
  EigenMatrix<T> factors = ToEigen(std::move(a));
  const Eigen::PartialPivLU<Eigen::Ref<EigenMatrix<T>>> in_place(factors);
  const auto& permutation = in_place.permutationP();
  LuFactors<T> lu{FromEigen(factors), std::vector<int64_t>(factors.rows()),
                  permutation.determinant() < 0};
  for (int64_t i = 0; i < factors.rows(); ++i) lu.order[permutation.indices()[i]] = i;
  return lu;
}

template <typename T>
std::optional<Matrix<T>> FactorCholesky(Matrix<T> a) {
  if (a.rows <= kLargestPlainMatrix) return EliminateSymmetric(std::move(a));
  EigenMatrix<T> factor = ToEigen(std::move(a));
  if (Eigen::LLT<Eigen::Ref<EigenMatrix<T>>>(factor).info() != Eigen::Success) return std::nullopt;
  Matrix<T> lower = FromEigen(factor);
  for (int64_t i = 0; i < lower.rows; ++i) std::fill(lower.row(i) + i + 1, lower.row(i + 1), T());
  return lower;
}

}  // namespace grapnel
