// Stockham's algorithm, for lengths whose factors are 2, 3 and 5. Others use Bluestein's identity,
// jk = (j^2 + k^2 - (k - j)^2) / 2, which turns the transform into a convolution with a chirp, at a
// length that suits it.
#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <array>
#include <bit>
#include <numbers>

#include "base/kernel_scope.h"
#include "kernels/cpu/signal/fft_plan.h"

namespace grapnel {
namespace {

bool HasOnlySmallFactors(int64_t length) {
  for (const int factor : {2, 3, 5}) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

int64_t PaddedLength(int64_t length) {
  if (HasOnlySmallFactors(length)) return length;
  // The least multiple of an eighth of a power of two that will do.
  const auto eighth = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1) / 8);
  for (const int count : {5, 6}) {
    if (count * eighth >= 2 * length - 1) return count * eighth;
  }
  return 8 * eighth;
}

// From the nearest quarter turn, since the sine and cosine of a small angle are the most accurate.
Complex128 UnitRoot(int64_t k, int64_t n) {
  const int64_t quarters = (4 * k + n / 2) / n;
  const double rest = static_cast<double>(4 * k - quarters * n) / static_cast<double>(n);
  Complex128 root = std::polar(1.0, -std::numbers::pi / 2 * rest);
  for (int64_t i = 0; i < quarters; ++i) root = {root.imag(), -root.real()};
  return root;
}

template <typename T, size_t kRadix>
void Butterfly(std::array<ComplexLanes<T>, kRadix>& x) {
  if constexpr (kRadix == 2) {
    x = {x[0] + x[1], x[0] - x[1]};
  } else if constexpr (kRadix == 3) {
    const auto sum = x[1] + x[2], middle = x[0] - sum * T(0.5);
    const auto side = TimesMinusI(x[1] - x[2]) * T(std::numbers::sqrt3 / 2);
    x = {x[0] + sum, middle + side, middle - side};
  } else if constexpr (kRadix == 4) {
    const auto a = x[0] + x[2], b = x[0] - x[2], c = x[1] + x[3], d = TimesMinusI(x[1] - x[3]);
    x = {a + c, b + d, a - c, b - d};
  } else {
    // Of a fifth and of two fifths of a turn.
    constexpr T kCos1 = 0.30901699437494742410, kCos2 = -0.80901699437494742410;
    constexpr T kSin1 = 0.95105651629515357212, kSin2 = 0.58778525229247312917;
    const auto a = x[1] + x[4], b = x[2] + x[3];
    const auto c = TimesMinusI(x[1] - x[4]), d = TimesMinusI(x[2] - x[3]);
    const auto near = x[0] + a * kCos1 + b * kCos2, near_side = c * kSin1 + d * kSin2;
    const auto far = x[0] + a * kCos2 + b * kCos1, far_side = c * kSin2 - d * kSin1;
    x = {x[0] + a + b, near + near_side, far + far_side, far - far_side, near - near_side};
  }
}

// Splits each of `stride` interleaved transforms into kRadix of `rest` elements.
template <int kRadix, typename T>
void RunPass(int64_t rest, int64_t stride, const std::complex<T>* roots,
             const ComplexLanes<T>* from, ComplexLanes<T>* to) {
  Vectorized([=] {
    for (int64_t p = 0; p < rest; ++p) {
      std::array<std::complex<T>, kRadix> twiddles;
      for (int r = 1; r < kRadix; ++r) twiddles[r] = roots[r * p * stride];
      for (int64_t q = 0; q < stride; ++q) {
        std::array<ComplexLanes<T>, kRadix> x;
#pragma GCC unroll 5
        for (int r = 0; r < kRadix; ++r) {
          const ComplexLanes<T>& element = from[q + stride * (p + r * rest)];
          x[r] = {element.re, element.im};
        }
        Butterfly(x);
#pragma GCC unroll 5
        for (int r = 0; r < kRadix; ++r) {
          if (r > 0 && p > 0) x[r] = x[r] * twiddles[r];
          ComplexLanes<T>& element = to[q + stride * (kRadix * p + r)];
          element.re = x[r].re;
          element.im = x[r].im;
        }
      }
    }
  });
}

}  // namespace

UnitRoots::UnitRoots(int64_t n) : shift_(std::bit_width<uint64_t>(n) / 2) {
  const int64_t step = int64_t{1} << shift_;
  for (int64_t k = 0; k < step; ++k) fine_.push_back(UnitRoot(k, n));
  for (int64_t k = 0; k < n; k += step) coarse_.push_back(UnitRoot(k, n));
}

template <typename T>
FftPlan<T>::FftPlan(int64_t length)
    : length_(length), padded_(PaddedLength(length)), roots_(padded_) {
  const UnitRoots roots(padded_);
  for (int64_t k = 0; k < padded_; ++k) roots_[k] = roots[k];
  if (padded_ == length_) return;
  const UnitRoots half_roots(2 * length);
  std::vector<Lanes> taps(room());
  for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
    chirp_.emplace_back(half_roots[square]);
    const Complex128 tap = std::conj(half_roots[square]) / static_cast<double>(padded_);
    for (const int64_t place : {k, (padded_ - k) % padded_}) {
      taps[place].re[0] = static_cast<T>(tap.real());
      taps[place].im[0] = static_cast<T>(tap.imag());
    }
  }
  const Lanes* filter = RunPasses(taps.data(), taps.data() + padded_ + 1);
  for (int64_t k = 0; k < padded_; ++k) filter_.emplace_back(filter[k].re[0], filter[k].im[0]);
}

template <typename T>
ComplexLanes<T>* FftPlan<T>::RunPasses(Lanes* from, Lanes* other) const {
  CancellationPoller poller;
  for (int64_t rest = padded_, stride = 1; rest > 1; std::swap(from, other)) {
    poller.Count(padded_);
    const int radix = rest % 4 == 0 ? 4 : rest % 5 == 0 ? 5 : rest % 3 == 0 ? 3 : 2;
    constexpr decltype(&RunPass<2, T>) kPasses[] = {RunPass<2, T>, RunPass<3, T>, RunPass<4, T>,
                                                    RunPass<5, T>};
    kPasses[radix - 2](rest /= radix, stride, roots_.data(), from, other);
    stride *= radix;
  }
  return from;
}

template <typename T>
ComplexLanes<T>* FftPlan<T>::Transform(Lanes* lines) const {
  Lanes* const second = lines + padded_ + 1;
  if (padded_ == length_) return RunPasses(lines, second);
  const auto scale = [](Lanes* x, bool conjugates, const std::vector<std::complex<T>>& factors) {
    Vectorized([=, factor = factors.data(), count = std::ssize(factors)] {
      for (int64_t k = 0; k < count; ++k) {
        x[k] = conjugates ? Conjugate(x[k] * factor[k]) : x[k] * factor[k];
      }
    });
  };
  scale(lines, false, chirp_);
  std::fill(lines + length_, lines + padded_, Lanes{});
  Lanes* result = RunPasses(lines, second);
  scale(result, true, filter_);
  result = RunPasses(result, result == lines ? second : lines);
  Vectorized([=, chirp = chirp_.data(), count = length_] {
    for (int64_t k = 0; k < count; ++k) result[k] = Conjugate(result[k]) * chirp[k];
  });
  return result;
}

template class FftPlan<float>;
template class FftPlan<double>;

}  // namespace grapnel
