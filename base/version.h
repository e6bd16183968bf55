#pragma once

namespace grapnel {

// bindings/c/grapnel.h repeats it, and a test compares the two.
inline constexpr char kVersion[] = "0.2.0";

}  // namespace grapnel
