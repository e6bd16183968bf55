#include "kernels/compute/dense/convolution.h"

#include "kernels/compute/dense/image_layout.h"
#include "kernels/compute/dense/microkernels.h"
#include "kernels/compute/dense/taps.h"
#include "kernels/compute/dense/tasks.h"

namespace grapnel {
namespace {

// Where groups are several, a task takes them all for this many pixels, which stay in the cache.
constexpr int64_t kGroupedPixels = 96;

}  // namespace

StatusOr<std::vector<PackedMatrix>> PackFilter(const Convolution& convolution, ThreadPool& pool) {
  const WindowGeometry& geometry = convolution.geometry;
  const int64_t columns = geometry.out_channels / geometry.groups;
  return PackedMatrix::PackEach({convolution.filter, geometry.out_channels}, geometry.groups,
                                columns, geometry.taps() * (geometry.in_channels / geometry.groups),
                                columns, pool);
}

Status ConvolveDirectly(const Convolution& convolution, absl::Span<const PackedMatrix> packed,
                        const StepEnvironment& step) {
  WindowGeometry geometry = convolution.geometry;
  Tensor padded;
  if (geometry.is_padded()) {
    GN_ASSIGN_OR_RETURN(padded, AddPadding(convolution.input, geometry, step));
  }
  const float* input = padded.valid() ? padded.data<float>() : convolution.input;
  const bool pointwise = IsPointwise(geometry);
  const PatchLayout patches = pointwise ? PatchLayout() : LayOutPatches(geometry);
  const int64_t in_channels = geometry.in_channels / geometry.groups;
  const int64_t out_channels = geometry.out_channels / geometry.groups;
  const auto gemm_of = [&](int64_t group, IndexRange part) {
    const int64_t column = group * out_channels,
                  offset = part.begin * geometry.out_channels + column;
    const int64_t first_pixel = pointwise ? part.begin : 0;
    Epilogue epilogue = convolution.epilogue;
    if (epilogue.bias) epilogue.bias += column;
    if (epilogue.residual) epilogue.residual += offset;
    return Gemm{.m = part.size(),
                .k = geometry.taps() * in_channels,
                .n = out_channels,
                .a = {input + first_pixel * geometry.in_channels + group * in_channels,
                      geometry.in_channels},
                .b = {convolution.filter + column, geometry.out_channels},
                .c = convolution.output + offset,
                .c_row_stride = geometry.out_channels,
                .epilogue = epilogue,
                .packed_b = packed.empty() ? nullptr : &packed[group],
                .patches = pointwise ? nullptr : &patches,
                .first_patch = part.begin};
  };
  const int64_t pixels = geometry.batch * geometry.output_pixels();
  const int64_t parts = CeilDiv(pixels, kGroupedPixels);
  if (geometry.groups == 1 || parts < 4 * step.pool->size()) {
    return MultiplyEach(
        geometry.groups,
        [&](int64_t group) {
          return gemm_of(group, {0, pixels});
        },
        *step.pool, *step.cancellation);
  }
  return RunTasks(*step.pool, *step.cancellation, parts * geometry.groups, [&](int64_t task, int) {
    Multiply(gemm_of(task % geometry.groups, PartOf(pixels, parts, task / geometry.groups)));
  });
}

bool IsPointwise(const WindowGeometry& geometry) {
  return geometry.taps() == 1 && !geometry.is_padded() &&
         geometry.input_pixels() == geometry.output_pixels();
}

bool IsDepthwise(const WindowGeometry& geometry) {
  return geometry.spatial_rank == 2 && geometry.groups > 1 &&
         geometry.groups == geometry.in_channels;
}

void ConvolveDepthwiseRow(const Convolution& convolution, int64_t y,
                          absl::FunctionRef<const float*(int64_t)> input_row, float* output) {
  const auto& [depth, height, width] = convolution.geometry.axes;
  const int64_t channels = convolution.geometry.out_channels;
  const IndexRange taps = TapsOnInput(height, y);
  absl::InlinedVector<const float*, 8> inputs;
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
    inputs.push_back(input_row(height.InputAt(y, tap)));
  }
  ActiveMicrokernels().depthwise_row(
      {.inputs = inputs.data(),
       .filter_rows = taps.size(),
       .filter = convolution.filter + taps.begin * width.window * channels,
       .filter_width = width.window,
       .stride = width.stride,
       .dilation = width.dilation,
       .pad_before = width.pad_before,
       .input_width = width.input,
       .output_width = width.output,
       .channels = channels,
       .output = output,
       .epilogue = convolution.epilogue});
  ApplyFunction(convolution.epilogue.activation, output, width.output * channels);
}

Status ConvolveDepthwise(const Convolution& convolution, const StepEnvironment& step) {
  const WindowGeometry& geometry = convolution.geometry;
  Tensor repeated;
  if (geometry.out_channels != geometry.in_channels) {
    GN_ASSIGN_OR_RETURN(repeated, RepeatChannels(convolution.input, geometry, *step.allocator));
  }
  const float* input = repeated.valid() ? repeated.data<float>() : convolution.input;
  const WindowAxis& height = geometry.axes[1];
  const int64_t input_row = geometry.axes[2].input * geometry.out_channels;
  const int64_t output_row = geometry.axes[2].output * geometry.out_channels;
  const auto convolve_rows = [&](int64_t begin, int64_t end) {
    Convolution part = convolution;
    for (int64_t row = begin; row < end; ++row) {
      const float* image = input + row / height.output * height.input * input_row;
      if (part.epilogue.residual)
        part.epilogue.residual = convolution.epilogue.residual + row * output_row;
      ConvolveDepthwiseRow(
          part, row % height.output, [&](int64_t y) { return image + y * input_row; },
          convolution.output + row * output_row);
    }
  };
  return RunRanges(*step.pool, *step.cancellation, geometry.batch * height.output,
                   output_row / 8.0 * geometry.taps(), convolve_rows);
}

}  // namespace grapnel
