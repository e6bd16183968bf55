// Copies matrices into the layouts that the GEMM's microkernel reads.
//
// A packed matrix is a sequence of panels, each PanelWidth columns of all its rows. The last panel
// may be narrower, and is filled up to whole vectors with zeros.
#pragma once

#include "kernels/compute/dense/gemm.h"
#include "kernels/compute/dense/microkernels.h"

namespace grapnel {

// The part of `matrix` that starts at an element.
inline MatrixView From(MatrixView matrix, int64_t row, int64_t column) {
  matrix.data += row * matrix.row_stride + column * matrix.column_stride;
  return matrix;
}

// For a matrix of so many columns.
int64_t PanelWidth(const Microkernels& microkernels, int64_t columns);

// `to_stride` leaves room for whole vectors, which it fills up with zeros.
void CopyToRowMajor(const Microkernels& microkernels, MatrixView from, int64_t rows,
                    int64_t columns, float* to, int64_t to_stride);

void PackPanel(const Microkernels& microkernels, MatrixView from, int64_t rows, int64_t columns,
               float* panel);

}  // namespace grapnel
