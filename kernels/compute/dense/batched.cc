#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <cstring>
#include <vector>

#include "base/dispatch.h"
#include "base/numeric_types.h"
#include "kernels/compute/dense/batched.h"
#include "kernels/compute/dense/gemm.h"
#include "kernels/compute/dense/tasks.h"

namespace grapnel {
namespace {

struct Offsets {
  int64_t a = 0, b = 0, c = 0;
};

Offsets OffsetsOf(const BatchedGemm& p, int64_t index) {
  Offsets offsets;
  for (int axis = p.batch.size() - 1; axis >= 0; index /= p.batch[axis--]) {
    const int64_t position = index % p.batch[axis];
    offsets.a += position * p.a.batch_strides[axis];
    offsets.b += position * p.b.batch_strides[axis];
    offsets.c += position * p.c_batch_strides[axis];
  }
  return offsets;
}

template <typename T>
T Read(const T* element, bool conjugate) {
  if constexpr (std::is_same_v<T, Complex128>) {
    if (conjugate) return std::conj(*element);
  }
  return *element;
}

template <typename T>
void MultiplyRow(const BatchedGemm& p, const T* a, const T* b, T* __restrict c) {
  const int64_t k = p.k, n = p.n, a_step = p.a.column_stride;
  if (p.b.column_stride == 1) {
    std::fill_n(c, n, T());
    for (int64_t i = 0; i < k; ++i) {
      const T factor = Read(a + i * a_step, p.a.conjugate);
      const T* row = b + i * p.b.row_stride;
      for (int64_t j = 0; j < n; ++j) c[j] += factor * Read(row + j, p.b.conjugate);
    }
    return;
  }
  for (int64_t j = 0; j < n; ++j) {
    const T* column = b + j * p.b.column_stride;
    T sum = T();
    for (int64_t i = 0; i < k; ++i) {
      sum += Read(a + i * a_step, p.a.conjugate) * Read(column + i * p.b.row_stride, p.b.conjugate);
    }
    c[j] = sum;
  }
}

// A tile of float64 sums that fits AVX2's registers.
constexpr int kTileRows = 4, kTileColumns = 8;

// Fills `columns` columns of c from a panel of b, [k, kTileColumns]. A last tile repeats a row.
void MultiplyPanel(const BatchedGemm& p, const double* a, const double* panel, int64_t columns,
                   double* c) {
  using Doubles = double __attribute__((vector_size(32), aligned(8), may_alias));
  const auto* b = reinterpret_cast<const Doubles*>(panel);
  for (int64_t first = 0; first < p.m; first += kTileRows) {
    const double* rows[kTileRows];
    for (int r = 0; r < kTileRows; ++r) rows[r] = a + std::min(first + r, p.m - 1) * p.a.row_stride;
    Doubles left[kTileRows] = {}, right[kTileRows] = {};
    for (int64_t i = 0; i < p.k; ++i) {
      for (int r = 0; r < kTileRows; ++r) {
        left[r] += rows[r][i * p.a.column_stride] * b[2 * i];
        right[r] += rows[r][i * p.a.column_stride] * b[2 * i + 1];
      }
    }
    for (int r = 0; r < kTileRows; ++r) {
      const Doubles sums[] = {left[r], right[r]};
      if (first + r < p.m)
        std::memcpy(c + (first + r) * p.c_row_stride, sums, columns * sizeof(double));
    }
  }
}

Status MultiplyDoubles(const BatchedGemm& p, Tensor& c, const StepEnvironment& step) {
  const int64_t panels = (p.n + kTileColumns - 1) / kTileColumns;
  const auto multiply = [&](int64_t begin, int64_t end) {
    std::vector<double> panel(p.k * kTileColumns);
    for (int64_t task = begin; task < end; ++task) {
      const Offsets offsets = OffsetsOf(p, task / panels);
      const int64_t first = task % panels * kTileColumns;
      const int64_t columns = std::min<int64_t>(kTileColumns, p.n - first);
      const double* b = p.b.tensor->data<double>() + offsets.b + first * p.b.column_stride;
      for (int64_t i = 0; i < p.k; ++i) {
        for (int64_t j = 0; j < columns; ++j) {
          panel[i * kTileColumns + j] = b[i * p.b.row_stride + j * p.b.column_stride];
        }
      }
      RunWithAvx2([&] {
        MultiplyPanel(p, p.a.tensor->data<double>() + offsets.a, panel.data(), columns,
                      c.mutable_data<double>() + offsets.c + first);
      });
    }
  };
  return RunRanges(*step.pool, *step.cancellation, NumElements(p.batch) * panels, 1.0 * p.m * p.k,
                   multiply);
}

}  // namespace

Status MultiplyBatches(const BatchedGemm& p, Tensor& c, const StepEnvironment& step) {
  if (c.size() == 0) return OkStatus();
  const int64_t count = NumElements(p.batch);
  if (c.dtype() == DType::kFloat) {
    const auto gemm_at = [&](int64_t index) {
      const Offsets offsets = OffsetsOf(p, index);
      return Gemm{.m = p.m,
                  .k = p.k,
                  .n = p.n,
                  .a = {p.a.tensor->data<float>() + offsets.a, p.a.row_stride, p.a.column_stride},
                  .b = {p.b.tensor->data<float>() + offsets.b, p.b.row_stride, p.b.column_stride},
                  .c = c.mutable_data<float>() + offsets.c,
                  .c_row_stride = p.c_row_stride};
    };
    return MultiplyEach(count, gemm_at, *step.pool, *step.cancellation);
  }
  if (c.dtype() == DType::kDouble && p.m >= kTileRows && p.n > kTileColumns / 2 && HasAvx2()) {
    return MultiplyDoubles(p, c, step);
  }
  // Unsigned arithmetic wraps, to the same bits.
  const DType dtype = c.dtype() == DType::kInt64 ? DType::kUint64 : c.dtype();
  return Dispatch<double, uint64_t, Complex128>(dtype, [&]<typename T>() {
    const auto multiply_rows = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Offsets offsets = OffsetsOf(p, i / p.m);
        const int64_t row = i % p.m;
        MultiplyRow(p, p.a.tensor->data<T>() + offsets.a + row * p.a.row_stride,
                    p.b.tensor->data<T>() + offsets.b,
                    c.mutable_data<T>() + offsets.c + row * p.c_row_stride);
      }
    };
    return RunRanges(*step.pool, *step.cancellation, count * p.m, 1.0 * p.k * p.n, multiply_rows);
  });
}

Dims RowMajorStrides(DimSpan shape) {
  Dims strides(shape.size(), 1);
  for (int axis = shape.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

}  // namespace grapnel
