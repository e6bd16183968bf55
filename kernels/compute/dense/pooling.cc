#include "kernels/compute/dense/pooling.h"

#include <cfloat>

#include "base/kernel_scope.h"
#include "kernels/compute/dense/microkernels.h"
#include "kernels/compute/dense/taps.h"
#include "kernels/compute/dense/tasks.h"

namespace grapnel {
namespace {

// The offsets of a box of pixels from its first.
void ListOffsets(const WindowGeometry& geometry, const std::array<int64_t, kSpatialAxes>& box,
                 std::vector<int64_t>& offsets) {
  const auto& [depth, height, width] = geometry.axes;
  offsets.clear();
  for (int64_t z = 0; z < box[0]; ++z) {
    for (int64_t y = 0; y < box[1]; ++y) {
      for (int64_t x = 0; x < box[2]; ++x) {
        offsets.push_back(((z * height.input + y) * width.input + x) * geometry.in_channels);
      }
    }
  }
}

// Calls `visit(pooled, first, offsets)` for each window of these rows of the output, which count
// through the whole batch. Its pixels on the input are at `first` plus each offset. All count
// elements.
template <typename Visit>
void ForEachWindow(const WindowGeometry& geometry, IndexRange output_rows, const Visit& visit) {
  const auto& [depth, height, width] = geometry.axes;
  const int64_t channels = geometry.in_channels;
  std::array<int64_t, kSpatialAxes> listed = {};
  std::vector<int64_t> offsets;
  CancellationPoller poller;
  for (int64_t row = output_rows.begin; row < output_rows.end; ++row) {
    const int64_t y = row % height.output, z = row / height.output % depth.output;
    const IndexRange planes = TapsOnInput(depth, z), rows = TapsOnInput(height, y);
    const int64_t plane =
        row / height.output / depth.output * depth.input + depth.InputAt(z, planes.begin);
    const int64_t line = (plane * height.input + height.InputAt(y, rows.begin)) * width.input;
    for (int64_t x = 0; x < width.output; ++x) {
      const IndexRange columns = TapsOnInput(width, x);
      const std::array box = {planes.size(), rows.size(), columns.size()};
      if (box != listed) ListOffsets(geometry, listed = box, offsets);
      poller.Count(std::ssize(offsets) * channels);
      const int64_t first = offsets.empty() ? 0 : line + width.InputAt(x, columns.begin);
      visit((row * width.output + x) * channels, first * channels, offsets);
    }
  }
}

}  // namespace

Status PoolFloats(Pooling pooling, const WindowGeometry& geometry, const float* input,
                  float* output, const StepEnvironment& step) {
  const Microkernels& microkernels = ActiveMicrokernels();
  const auto reduce =
      pooling == Pooling::kAverage ? microkernels.average_pool : microkernels.max_pool;
  const int64_t taps = geometry.taps(), channels = geometry.in_channels;
  const auto pool_window = [&](int64_t pooled, int64_t first, const std::vector<int64_t>& offsets) {
    const bool from_zero = pooling == Pooling::kAverage ||
                           (pooling == Pooling::kMaxWithZeros && offsets.size() < taps);
    reduce({input + first, offsets.data(), std::ssize(offsets), channels, from_zero ? 0 : -FLT_MAX,
            output + pooled});
  };
  const auto& [depth, height, width] = geometry.axes;
  return RunRanges(*step.pool, *step.cancellation, geometry.batch * depth.output * height.output,
                   width.output * (1 + channels / 8.0) * taps, [&](int64_t begin, int64_t end) {
                     ForEachWindow(geometry, {begin, end}, pool_window);
                   });
}

// Windows overlap, so threads take different images and, where those are few, different channels.
Status PoolGradient(Pooling pooling, const WindowGeometry& geometry, const float* input,
                    const float* gradient, float* input_gradient, const StepEnvironment& step) {
  constexpr int64_t kChannelUnit = 32;
  const int64_t channels = geometry.in_channels, image = geometry.input_pixels() * channels;
  if (geometry.batch == 0 || image == 0) return OkStatus();
  const Microkernels& microkernels = ActiveMicrokernels();
  const auto spread = pooling == Pooling::kAverage ? microkernels.average_pool_gradient
                                                   : microkernels.max_pool_gradient;
  const int64_t rows = geometry.axes[0].output * geometry.axes[1].output;
  const int64_t parts =
      std::min(CeilDiv(step.pool->size(), geometry.batch), CeilDiv(channels, kChannelUnit));
  const auto compute = [&](int64_t index, IndexRange part) {
    // Zeros are written just ahead of the windows, which find them in the cache.
    int64_t cleared = index * image;
    const auto clear_through = [&](int64_t last) {
      for (; cleared <= last; cleared += channels) {
        std::fill_n(input_gradient + cleared + part.begin, part.size(), 0.0F);
      }
    };
    ForEachWindow(geometry, {index * rows, (index + 1) * rows},
                  [&](int64_t pooled, int64_t first, const std::vector<int64_t>& offsets) {
                    if (offsets.empty()) return;
                    clear_through(first + offsets.back());
                    first += part.begin;
                    spread({input ? input + first : nullptr, offsets.data(), std::ssize(offsets),
                            part.size(), gradient + pooled + part.begin, input_gradient + first});
                  });
    clear_through((index + 1) * image - channels);
  };
  const double cost = (1 + channels / 4.0 / parts) * geometry.output_pixels() * geometry.taps();
  return RunRanges(*step.pool, *step.cancellation, geometry.batch * parts, cost,
                   [&](int64_t begin, int64_t end) {
                     for (int64_t i = begin; i < end; ++i) {
                       compute(i / parts, PartOf(channels, parts, i % parts, kChannelUnit));
                     }
                   });
}

}  // namespace grapnel
