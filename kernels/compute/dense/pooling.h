// Float32 pooling over space and its gradients, on images with their channels last.
#pragma once

#include "ops/nn/conv_geometry.h"
#include "runtime/kernel.h"

namespace grapnel {

// Only kMaxWithZeros counts the padding, as zeros.
enum class Pooling { kMax, kMaxWithZeros, kAverage };

Status PoolFloats(Pooling pooling, const WindowGeometry& geometry, const float* input,
                  float* output, const StepEnvironment& step);

// Of kMax, whose gradient goes to the first of a window's largest elements, or of kAverage, which
// needs no `input`. Overwrites `input_gradient`.
Status PoolGradient(Pooling pooling, const WindowGeometry& geometry, const float* input,
                    const float* gradient, float* input_gradient, const StepEnvironment& step);

}  // namespace grapnel
