#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace grapnel {

// As ConvertElements, with AVX2 for the pairs of types that models use most.
void ConvertVectorized(DType from_type, const void* from, DType to_type, void* to, int64_t count);

}  // namespace grapnel
