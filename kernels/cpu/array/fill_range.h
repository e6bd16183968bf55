#pragma once

#include <cstdint>
#include <type_traits>

namespace grapnel {

// Each value is the last one plus `step`, so floats round as a running sum does.
template <typename T>
void FillRange(T start, T step, int64_t size, T* values) {
  // The sum after the last value may overflow, which only an unsigned one may do.
  using Sum = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                          std::type_identity<T>>::type;
  Sum sum = start;
  for (int64_t i = 0; i < size; ++i, sum += step) values[i] = static_cast<T>(sum);
}

}  // namespace grapnel
