// The passes of batch normalization, with channels in the lanes. Part of microkernels.inc.

namespace grapnel {
namespace {

// `count` is the lanes of each vector.
template <int kVectors>
[[gnu::always_inline]] inline void SumCenteredVectors(const CenteredSums& p, int64_t c,
                                                      int64_t count) {
  Floats x_sums[kVectors], xy_sums[kVectors];
  GN_UNROLL for (int v = 0; v < kVectors; ++v) x_sums[v] = xy_sums[v] = Floats{};
  for (int64_t first = 0; first < p.pixels * p.channels; first += p.channels) {
    GN_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t at = c + v * kLanes;
      const Floats x = LoadUpTo(p.x + first + at, count) - LoadUpTo(p.x_center + at, count);
      const Floats y = LoadUpTo(p.y + first + at, count) - LoadUpTo(p.y_center + at, count);
      x_sums[v] += x;
      xy_sums[v] = MultiplyAdd(x, y, xy_sums[v]);
    }
  }
  GN_UNROLL for (int v = 0; v < kVectors; ++v, c += kLanes) {
    StoreUpTo(p.x_sums + c, count, x_sums[v]);
    StoreUpTo(p.xy_sums + c, count, xy_sums[v]);
  }
}

void SumCentered(const CenteredSums& p) {
  int64_t c = 0;
  for (; c + 4 * kLanes <= p.channels; c += 4 * kLanes) SumCenteredVectors<4>(p, c, kLanes);
  for (; c < p.channels; c += kLanes) SumCenteredVectors<1>(p, c, Smaller(kLanes, p.channels - c));
}

[[gnu::flatten]] void AddScaledPixels(ScaledImage x, ScaledImage y, const float* offset,
                                      int64_t pixels, int64_t channels, float* result) {
  const auto compute = [&](int64_t first, int64_t c, int64_t count) {
    const auto add = [&](const ScaledImage& term, Floats sum) {
      return MultiplyAdd(LoadUpTo(term.image + first + c, count) - LoadUpTo(term.center + c, count),
                         LoadUpTo(term.scale + c, count), sum);
    };
    const Floats sum = add(x, LoadUpTo(offset + c, count));
    StoreUpTo(result + first + c, count, y.image ? add(y, sum) : sum);
  };
  for (int64_t first = 0; first < pixels * channels; first += channels) {
    int64_t c = 0;
    for (; c + kLanes <= channels; c += kLanes) compute(first, c, kLanes);
    if (c < channels) compute(first, c, channels - c);
  }
}

}  // namespace
}  // namespace grapnel
