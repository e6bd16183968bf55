// GEMMs of float32 rows by weights in int8 or bfloat16.
#pragma once

#include "kernels/compute/narrow/narrow_matrix.h"
#include "runtime/kernel.h"

namespace grapnel {

// c = epilogue(a × b). Each row of `a` is narrowed by itself, so its result depends neither on the
// other rows nor on the threads. In int8, a row that is not finite gives a row of NaN.
struct NarrowGemm {
  int64_t m;
  // Row i of `a`: where it lies, or else written to `buffer`. Called from several threads.
  absl::FunctionRef<const float*(int64_t i, float* buffer)> row_at;
  const NarrowMatrix& b;
  const NarrowLoops& loops;  // For b's type.
  float* c;                  // Dense. It may be the residual.
  Epilogue epilogue;         // Every kind of activation runs as its `function`.
};

Status Multiply(const NarrowGemm& gemm, const StepEnvironment& step);

}  // namespace grapnel
