// The discrete Fourier transform of several lines at once, one in each lane of a vector.
#pragma once

#include <cstdint>
#include <vector>

#include "base/numeric_types.h"

namespace grapnel {

// exp(-2 pi i k / n) for k in [0, n), as products from two tables of about sqrt(n).
class UnitRoots {
 public:
  explicit UnitRoots(int64_t n);

  Complex128 operator[](int64_t k) const {
    const Complex128 a = coarse_[k >> shift_], b = fine_[k & ((int64_t{1} << shift_) - 1)];
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  }

 private:
  int shift_;
  std::vector<Complex128> coarse_, fine_;
};

// One complex element of each of kLanes lines. T is float or double.
template <typename T>
struct ComplexLanes {
  static constexpr int kLanes = 32 / sizeof(T);
  // Without AVX a vector would be aligned less, and the two copies of a loop would disagree.
  typedef T Vector __attribute__((vector_size(32), aligned(32)));

  Vector re, im;
};

// The forward transform of one length above zero, in O(n log n). Thread-safe.
template <typename T>
class FftPlan {
 public:
  using Lanes = ComplexLanes<T>;

  explicit FftPlan(int64_t length);

  // The elements that `Transform` needs.
  int64_t room() const { return 2 * padded_ + 2; }
  // Of the first elements of `lines`. The result lies somewhere in it, with one spare element
  // after.
  Lanes* Transform(Lanes* lines) const;

 private:
  // Of `padded_` elements, from `from`. Gives whichever of the two holds the result.
  Lanes* RunPasses(Lanes* from, Lanes* other) const;

  const int64_t length_, padded_;
  std::vector<std::complex<T>> roots_;
  std::vector<std::complex<T>> chirp_, filter_;  // Empty unless it pads.
};

// Arithmetic for those who prepare lines. The product is with the same number in each lane.
template <typename T>
ComplexLanes<T> operator+(const ComplexLanes<T>& a, const ComplexLanes<T>& b) {
  return {a.re + b.re, a.im + b.im};
}
template <typename T>
ComplexLanes<T> operator-(const ComplexLanes<T>& a, const ComplexLanes<T>& b) {
  return {a.re - b.re, a.im - b.im};
}
template <typename T>
ComplexLanes<T> operator*(const ComplexLanes<T>& a, T b) {
  return {a.re * b, a.im * b};
}
template <typename T>
ComplexLanes<T> operator*(const ComplexLanes<T>& a, std::complex<T> b) {
  return {a.re * b.real() - a.im * b.imag(), a.re * b.imag() + a.im * b.real()};
}
template <typename T>
ComplexLanes<T> Conjugate(const ComplexLanes<T>& a) {
  return {a.re, -a.im};
}
template <typename T>
ComplexLanes<T> TimesMinusI(const ComplexLanes<T>& a) {
  return {a.im, -a.re};
}

}  // namespace grapnel
