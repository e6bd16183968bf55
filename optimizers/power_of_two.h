#pragma once

#include <cmath>

namespace grapnel {

// Of either sign. Scaling by one rounds nothing, short of overflow or underflow.
inline bool IsPowerOfTwo(double value) {
  int exponent = 0;
  return std::abs(std::frexp(value, &exponent)) == 0.5;
}

}  // namespace grapnel
