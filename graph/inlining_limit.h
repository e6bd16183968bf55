#pragma once

#include <cstdint>

namespace grapnel {

// The most nodes that a step may have once its calls are inlined.
inline constexpr int64_t kMaxInlinedNodes = 5'000'000;

}  // namespace grapnel
