#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/numeric_types.h"

namespace grapnel {

inline double Conjugate(double x) { return x; }
inline Complex128 Conjugate(Complex128 z) { return std::conj(z); }

// Row-major. T is float, double or Complex128.
template <typename T>
struct Matrix {
  Matrix() = default;
  Matrix(int64_t rows, int64_t columns) : rows(rows), columns(columns), values(rows * columns) {}

  static Matrix Identity(int64_t rows, int64_t columns) {
    Matrix identity(rows, columns);
    for (int64_t i = 0; i < std::min(rows, columns); ++i) identity(i, i) = 1;
    return identity;
  }

  T* row(int64_t i) { return values.data() + i * columns; }
  const T* row(int64_t i) const { return values.data() + i * columns; }
  T& operator()(int64_t i, int64_t j) { return row(i)[j]; }
  const T& operator()(int64_t i, int64_t j) const { return row(i)[j]; }

  Matrix Adjoint() const {
    Matrix adjoint(columns, rows);
    for (int64_t i = 0; i < rows && columns > 0; ++i) {
      for (int64_t j = 0; j < columns; ++j) adjoint(j, i) = Conjugate((*this)(i, j));
    }
    return adjoint;
  }

  // The top left corner.
  Matrix Corner(int64_t corner_rows, int64_t corner_columns) const {
    Matrix corner(corner_rows, corner_columns);
    for (int64_t i = 0; i < corner_rows; ++i) std::copy_n(row(i), corner_columns, corner.row(i));
    return corner;
  }

  int64_t rows = 0, columns = 0;
  std::vector<T> values;
};

using ComplexMatrix = Matrix<Complex128>;

}  // namespace grapnel
