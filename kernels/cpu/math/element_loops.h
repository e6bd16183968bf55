// The flat loops of all elementwise ops, for every element type.
#pragma once

#include "base/dtype.h"
#include "base/status.h"
#include "kernels/compute/simd/flat_loop.h"
#include "ops/math/scalar_function.h"

namespace grapnel {

struct ElementLoop {
  FlatLoop run = nullptr;
  DType operand_type = DType::kInvalid;  // A selection's condition is bool nevertheless.
  DType result_type = DType::kInvalid;
  float cost = 0;  // Rough processor cycles for an element.
};

// The function's loop for `dtype` or else for the nearest wider type, to which the caller converts.
// Loops never trap: integers wrap, and dividing one by zero gives zero.
// Integers have at least 32 bits, which leaves a sum room.
StatusOr<ElementLoop> FindElementLoop(ScalarFunction function, DType dtype);
// The same for results that end in `dtype` anyway, so that bytes may stay bytes.
StatusOr<ElementLoop> FindNarrowestLoop(ScalarFunction function, DType dtype);

}  // namespace grapnel
