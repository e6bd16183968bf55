// The eigenvalues of a self-adjoint matrix, by the QR algorithm.
#pragma once

#include "base/linalg/decompositions.h"
#include "base/linalg/eigen.h"

// After eigen.h, which configures Eigen.
#include <eigen3/Eigen/Eigenvalues>

namespace grapnel {

template <typename T>
std::optional<Eigensystem<double, T>> DiagonalizeSelfAdjoint(Matrix<T> a, bool wants_vectors) {
  if (a.values.empty()) return Eigensystem<double, T>();
  const Eigen::SelfAdjointEigenSolver<EigenMatrix<T>> solver(
      ToEigen(std::move(a)), wants_vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  if (solver.info() != Eigen::Success) return std::nullopt;
  const auto& values = solver.eigenvalues();
  return {{{values.data(), values.data() + values.size()},
           wants_vectors ? FromEigen(solver.eigenvectors()) : Matrix<T>()}};
}

}  // namespace grapnel
