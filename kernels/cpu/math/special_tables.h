// Special functions of many floats, interpolated in tables of those in special_functions.h.
#pragma once

#include <cstdint>

namespace grapnel {

// y = f(x) to a float's precision. `y` may be `x`.
void MapInverseErf(const float* x, float* y, int64_t count);
void MapNormalQuantile(const float* p, float* y, int64_t count);
void MapScaledBesselI(int order, const float* x, float* y, int64_t count);
void MapScaledBesselK(int order, const float* x, float* y, int64_t count);

}  // namespace grapnel
