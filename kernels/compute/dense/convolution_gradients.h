// The gradients of float32 convolutions, on images with their channels last. Neither the input nor
// the output is empty. Each overwrites its result.
#pragma once

#include "ops/nn/conv_geometry.h"
#include "runtime/kernel.h"

namespace grapnel {

Status InputGradient(const WindowGeometry& geometry, const float* filter, const float* gradient,
                     float* input_gradient, const StepEnvironment& step);

Status FilterGradient(const WindowGeometry& geometry, const float* input, const float* gradient,
                      float* filter_gradient, const StepEnvironment& step);

}  // namespace grapnel
