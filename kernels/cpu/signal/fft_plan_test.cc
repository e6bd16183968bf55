#include "kernels/cpu/signal/fft_plan.h"

#include <numbers>

#include "kernels/compute/simd/isa.h"
#include "tests/expect.h"

namespace grapnel {
namespace {

// Each lane holds a wave of its own frequency.
template <typename T>
void ExpectOneBinForEachWave(int64_t length, double tolerance) {
  using Lanes = ComplexLanes<T>;
  const auto bin_of = [&](int lane) { return (length / 3 + lane) % length; };
  const FftPlan<T> plan(length);
  std::vector<Lanes> lines(plan.room());
  for (int64_t k = 0; k < length; ++k) {
    for (int lane = 0; lane < Lanes::kLanes; ++lane) {
      const double angle = 2 * std::numbers::pi * (k * bin_of(lane) % length) / length;
      lines[k].re[lane] = std::cos(angle);
      lines[k].im[lane] = std::sin(angle);
    }
  }
  const Lanes* result = plan.Transform(lines.data());
  double worst = 0;
  for (int64_t k = 0; k < length; ++k) {
    for (int lane = 0; lane < Lanes::kLanes; ++lane) {
      const Complex128 bin(result[k].re[lane], result[k].im[lane]);
      const double error =
          std::abs(bin / static_cast<double>(length) - (k == bin_of(lane) ? 1.0 : 0));
      if (!(error <= worst)) worst = error;
    }
  }
  EXPECT_LT(worst, tolerance) << length;
}

// The last is a prime at which a quadratic transform would outlast any test.
TEST(FftPlan, TurnsAWaveIntoOneBin) {
  for (const Isa isa : SupportedIsas()) {
    const ScopedIsa scoped(isa);
    for (const int64_t length : {1, 2, 3, 5, 7, 14, 19, 23, 60, 64, 77, 1000, 1009}) {
      ExpectOneBinForEachWave<double>(length, 1e-14);
      ExpectOneBinForEachWave<float>(length, 1e-6);
    }
  }
  ExpectOneBinForEachWave<double>(200'003, 1e-14);
}

}  // namespace
}  // namespace grapnel
