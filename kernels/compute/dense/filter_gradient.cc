// A filter's gradient is a sum over all pixels, and often too small to share among threads. So they
// share the pixels, in parts that depend on the sizes alone, and the parts' sums are added in
// order.
#include <bit>

#include "base/kernel_scope.h"
#include "kernels/compute/dense/convolution.h"
#include "kernels/compute/dense/convolution_gradients.h"
#include "kernels/compute/dense/image_layout.h"
#include "kernels/compute/dense/microkernels.h"
#include "kernels/compute/dense/taps.h"
#include "kernels/compute/dense/tasks.h"
#include "kernels/compute/simd/float_loops.h"

namespace grapnel {
namespace {

constexpr int64_t kMaxParts = 32;
constexpr int64_t kMaxPartialElements = 256 << 10;
// A part must repay writing and adding its sums.
constexpr int64_t kMinPartPixels = 256, kMinDepthwisePartPixels = 32;

// `compute(parts, sums)` writes a whole filter for each part.
Status SumParts(const WindowGeometry& geometry, int64_t max_parts, float* result,
                const StepEnvironment& step, absl::FunctionRef<Status(int64_t, float*)> compute) {
  const int64_t size =
      geometry.taps() * (geometry.in_channels / geometry.groups) * geometry.out_channels;
  const auto parts = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::min({max_parts, kMaxParts, kMaxPartialElements / size})));
  if (parts <= 1) return compute(1, result);
  GN_ASSIGN_OR_RETURN(Tensor sums, Tensor::Allocate(DType::kFloat, {parts, size}, *step.allocator));
  GN_RETURN_IF_ERROR(compute(parts, sums.mutable_data<float>()));
  step.pool->ParallelFor(size, parts / 8.0, [&](int64_t begin, int64_t end) {
    FloatRows().add_rows(sums.data<float>() + begin, parts, size, result + begin, end - begin);
  });
  return OkStatus();
}

// filter = windowsᵀ × gradient, for each group.
Status DenseGradient(WindowGeometry geometry, const float* input, const float* gradient,
                     float* result, const StepEnvironment& step) {
  Tensor padded;
  if (geometry.is_padded()) {
    GN_ASSIGN_OR_RETURN(padded, AddPadding(input, geometry, step));
    input = padded.data<float>();
  }
  PatchLayout patches = LayOutPatches(geometry);
  patches.transposed = true;
  const int64_t groups = geometry.groups, columns = geometry.out_channels;
  const int64_t inputs = geometry.in_channels / groups, outputs = columns / groups;
  const int64_t rows = geometry.taps() * inputs, pixels = geometry.batch * geometry.output_pixels();
  return SumParts(geometry, pixels / kMinPartPixels, result, step, [&](int64_t parts, float* sums) {
    const auto gemm_at = [&](int64_t index) {
      const int64_t part = index / groups, group = index % groups;
      const IndexRange range = PartOf(pixels, parts, part);
      return Gemm{.m = rows,
                  .k = range.size(),
                  .n = outputs,
                  .a = {input + group * inputs},
                  .b = {gradient + range.begin * columns + group * outputs, columns},
                  .c = sums + part * rows * columns + group * outputs,
                  .c_row_stride = columns,
                  .patches = &patches,
                  .first_patch = range.begin};
    };
    return MultiplyEach(parts * groups, gemm_at, *step.pool, *step.cancellation);
  });
}

// The output positions at which a tap lies on the input.
IndexRange PositionsOnInput(const WindowAxis& axis, int64_t tap) {
  const auto positions_before = [&](int64_t bound) {
    const int64_t distance = bound - axis.InputAt(0, tap);
    return distance > 0 ? std::min(axis.output, (distance - 1) / axis.stride + 1) : 0;
  };
  return {positions_before(0), positions_before(axis.input)};
}

// The input has a channel for each filter.
Status DepthwiseGradient(const WindowGeometry& geometry, const float* input, const float* gradient,
                         float* result, const StepEnvironment& step) {
  const WindowAxis &height = geometry.axes[1], &width = geometry.axes[2];
  const int64_t channels = geometry.out_channels, size = geometry.taps() * channels;
  // All taps take a strip of a row in turn, while it stays in the first-level cache.
  constexpr int64_t kStripElements = 1024, kMinStrip = 8, kMaxStrip = 64;
  const int64_t strip = std::clamp(kStripElements / channels, kMinStrip, kMaxStrip);
  int64_t input_offsets[kMaxStrip], gradient_offsets[kMaxStrip];
  for (int64_t i = 0; i < strip; ++i) {
    input_offsets[i] = i * std::min(width.stride, width.input) * channels;
    gradient_offsets[i] = i * channels;
  }
  std::vector<IndexRange> positions(width.window);
  for (int64_t k = 0; k < width.window; ++k) positions[k] = PositionsOnInput(width, k);
  const auto sum = ActiveMicrokernels().sum_pixel_products;
  const auto sum_rows = [&](IndexRange rows, float* sums) {
    std::fill_n(sums, size, 0.0F);
    CancellationPoller poller;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t y = row % height.output, first_line = row / height.output * height.input;
      const IndexRange taps = TapsOnInput(height, y);
      for (int64_t left = 0; left < width.output; left += strip) {
        for (int64_t k = 0; k < width.window; ++k) {
          const IndexRange x = {std::max(left, positions[k].begin),
                                std::min(left + strip, positions[k].end)};
          poller.Count(1 + taps.size() * strip * channels);
          for (int64_t j = taps.begin; j < taps.end && x.size() > 0; ++j) {
            const int64_t line = first_line + height.InputAt(y, j);
            float* to = sums + (j * width.window + k) * channels;
            sum({input + (line * width.input + width.InputAt(x.begin, k)) * channels,
                 gradient + (row * width.output + x.begin) * channels, input_offsets,
                 gradient_offsets, x.size(), channels, to, to});
          }
        }
      }
    }
  };
  const int64_t rows = geometry.batch * height.output;
  const int64_t max_parts = std::min(rows, rows * width.output / kMinDepthwisePartPixels);
  return SumParts(geometry, max_parts, result, step, [&](int64_t parts, float* sums) {
    return RunRanges(*step.pool, *step.cancellation, parts,
                     size / 8.0 * rows * width.output / parts, [&](int64_t begin, int64_t end) {
                       for (int64_t part = begin; part < end; ++part) {
                         sum_rows(PartOf(rows, parts, part), sums + part * size);
                       }
                     });
  });
}

}  // namespace

Status FilterGradient(const WindowGeometry& geometry, const float* input, const float* gradient,
                      float* filter_gradient, const StepEnvironment& step) {
  if (!IsDepthwise(geometry))
    return DenseGradient(geometry, input, gradient, filter_gradient, step);
  Tensor repeated;
  if (geometry.out_channels != geometry.in_channels) {
    GN_ASSIGN_OR_RETURN(repeated, RepeatChannels(input, geometry, *step.allocator));
    input = repeated.data<float>();
  }
  return DepthwiseGradient(geometry, input, gradient, filter_gradient, step);
}

}  // namespace grapnel
