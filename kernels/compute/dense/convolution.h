// Float32 convolutions, on images with their channels last.
#pragma once

#include "kernels/compute/dense/gemm.h"
#include "ops/nn/conv_geometry.h"
#include "runtime/kernel.h"

namespace grapnel {

// The output is not empty.
struct Convolution {
  WindowGeometry geometry;
  const float* input = nullptr;
  const float* filter = nullptr;
  float* output = nullptr;
  Epilogue epilogue;
};

// A matrix for each group.
StatusOr<std::vector<PackedMatrix>> PackFilter(const Convolution& convolution, ThreadPool& pool);

// A GEMM for each group, whose rows are the input's windows. Reads the filter from `packed`
// unless that is empty. The residual may be the output.
Status ConvolveDirectly(const Convolution& convolution, absl::Span<const PackedMatrix> packed,
                        const StepEnvironment& step);

// Whether each output pixel depends on the input pixel at its own place alone.
bool IsPointwise(const WindowGeometry& geometry);

// Whether it is 2-D and each group has one input channel, so that ConvolveDepthwise applies.
bool IsDepthwise(const WindowGeometry& geometry);
Status ConvolveDepthwise(const Convolution& convolution, const StepEnvironment& step);

// Computes one output row of a depthwise convolution with one filter for each channel, into
// `output`. `input_row(y)` gives row y of the input image; the epilogue's residual is for this row.
void ConvolveDepthwiseRow(const Convolution& convolution, int64_t y,
                          absl::FunctionRef<const float*(int64_t)> input_row, float* output);

}  // namespace grapnel
