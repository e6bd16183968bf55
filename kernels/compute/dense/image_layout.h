// Readies a float32 image for the loops of a convolution or of its gradients.
#pragma once

#include "kernels/compute/dense/gemm.h"
#include "ops/nn/conv_geometry.h"
#include "runtime/kernel.h"

namespace grapnel {

// Copies the input into a border of zeros, and changes `geometry` to describe the copy. Windows
// then need no tests, and differ only in where they start.
StatusOr<Tensor> AddPadding(const float* input, WindowGeometry& geometry,
                            const StepEnvironment& step);

// For an input without padding. Where a window's row is contiguous it is one run, which keeps the
// runs long when the channels are few.
PatchLayout LayOutPatches(const WindowGeometry& geometry);

// Repeats each of a depthwise convolution's input channels, so that every filter has its own.
StatusOr<Tensor> RepeatChannels(const float* input, const WindowGeometry& geometry,
                                Allocator& allocator);

}  // namespace grapnel
