#include "kernels/compute/dense/channel_loops.h"

#include "kernels/compute/dense/partition.h"

namespace grapnel {
namespace {

// Sums are float within a run of pixels, for speed, and double across runs, for precision.
constexpr int64_t kRunPixels = 32;
// The parts depend on the size alone, so that the rounding is the same with any number of threads.
constexpr int64_t kElementsPerPart = 32 << 10;
constexpr int64_t kMaxParts = 16;

}  // namespace

void AddScaled(const ScaledImage& x, const ScaledImage* y, const float* offset, Tensor& result,
               ThreadPool& pool) {
  if (result.size() == 0) return;
  const int64_t channels = result.dim(-1);
  const auto add_scaled = ActiveMicrokernels().add_scaled;
  pool.ParallelFor(result.size() / channels, 4 + channels / 2.0, [&](int64_t begin, int64_t end) {
    const auto part = [&](const ScaledImage& of) {
      return ScaledImage{of.image + begin * channels, of.center, of.scale};
    };
    add_scaled(part(x), y ? part(*y) : ScaledImage{}, offset, end - begin, channels,
               result.mutable_data<float>() + begin * channels);
  });
}

ChannelSums SumChannels(const Tensor& x, const float* x_center, const Tensor& y,
                        const float* y_center, ThreadPool& pool) {
  const int64_t channels = x.dim(-1);
  const int64_t parts = std::min(kMaxParts, CeilDiv(x.size(), kElementsPerPart));
  std::vector<double> totals(parts * 2 * channels);
  const auto sum_centered = ActiveMicrokernels().sum_centered;
  pool.Run(parts, [&](int64_t part, int) {
    const IndexRange pixels = PartOf(x.size() / channels, parts, part);
    std::vector<float> sums(2 * channels);
    for (int64_t run = pixels.begin; run < pixels.end; run += kRunPixels) {
      sum_centered({x.data<float>() + run * channels, x_center, y.data<float>() + run * channels,
                    y_center, std::min(kRunPixels, pixels.end - run), channels, sums.data(),
                    sums.data() + channels});
      for (int64_t i = 0; i < 2 * channels; ++i) totals[part * 2 * channels + i] += sums[i];
    }
  });
  ChannelSums result = {std::vector<double>(channels), std::vector<double>(channels)};
  for (int64_t part = 0; part < parts; ++part) {
    for (int64_t c = 0; c < channels; ++c) {
      result.x[c] += totals[part * 2 * channels + c];
      result.xy[c] += totals[(part * 2 + 1) * channels + c];
    }
  }
  return result;
}

}  // namespace grapnel
