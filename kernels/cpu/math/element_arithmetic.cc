// Scalar loops for arithmetic, comparison, logic and selection. Narrow types use a wider type's
// loop, and float has one here only where it has no vector loop and double would round otherwise.
#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "kernels/cpu/math/element_loop_table.h"

namespace grapnel {
namespace {

using enum ScalarFunction;

constexpr float kCheap = 2;
constexpr float kDivision = 10;

// Integer arithmetic happens in the unsigned type, where overflow wraps.
template <typename T>
auto Wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<T>>(x);
  } else {
    return x;
  }
}

template <typename T>
bool IsNegative(T x) {
  return !std::is_unsigned_v<T> && std::less<T>()(x, 0);
}

template <typename T>
T Negate(T x) {
  return -Wrapping(x);
}

// The processor traps on a zero divisor, and on the lowest integer divided by -1.
template <typename T>
T Quotient(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    if (y == 0) return 0;
    if (std::is_signed_v<T> && y == T(-1)) return Negate(x);
  }
  return x / y;
}

template <typename T>
T Remainder(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    return y == 0 || (std::is_signed_v<T> && y == T(-1)) ? 0 : x % y;
  } else {
    return std::fmod(x, y);
  }
}

// Whether flooring the quotient gives one less than truncating it.
template <typename T>
bool RoundsDown(T remainder, T y) {
  return remainder != 0 && IsNegative(remainder) != IsNegative(y);
}

template <typename T>
T IntegerPower(T base, T exponent) {
  auto result = Wrapping(T{1}), square = Wrapping(base);
  for (auto bits = Wrapping(exponent); bits != 0; bits >>= 1, square *= square) {
    if (bits & 1) result *= square;
  }
  return result;
}

template <typename T>
T Clip(T x, T low, T high) {
  return std::max(std::min(x, high), low);
}

template <typename T>
void SelectLoop(const Operand* operands, void* output, int64_t count) {
  if constexpr (std::is_arithmetic_v<T>) {
    if (count >= kLeastVectorized && HasAvx2()) {
      // Read as bytes, since GCC does not vectorize loads of bool.
      using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
      return RunWithAvx2([=] {
        MapOperands<uint8_t, Stored, Stored>(
            operands, static_cast<Stored*>(output), count,
            [](uint8_t condition, Stored x, Stored y) { return condition ? x : y; });
      });
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    const bool condition = static_cast<const bool*>(operands[0].data)[i * operands[0].step];
    const Operand& chosen = operands[condition ? 1 : 2];
    static_cast<T*>(output)[i] = static_cast<const T*>(chosen.data)[i * chosen.step];
  }
}

template <typename... Types>
void AddSelections(ElementLoopTable& table) {
  (table.AddLoop(kSelect, {SelectLoop<Types>, kDTypeOf<Types>, kDTypeOf<Types>, kCheap}), ...);
}

// Int32 has loops of its own only for what loop counters and shape arithmetic need.
#define GN_WIDE_INTEGERS int64_t, uint64_t
#define GN_INTEGERS int32_t, GN_WIDE_INTEGERS
#define GN_REALS GN_INTEGERS, double
#define GN_NUMBERS GN_REALS, Complex128

void AddRingOperations(ElementLoopTable& table) {
  table.AddVectorized<2, GN_NUMBERS, uint8_t, Complex64, std::string>(
      kAdd, kCheap, []<typename T>(T x, T y) -> T { return Wrapping(x) + Wrapping(y); });
  table.AddVectorized<2, GN_NUMBERS, uint8_t, Complex64>(
      kSub, kCheap, []<typename T>(T x, T y) -> T { return Wrapping(x) - Wrapping(y); });
  table.AddVectorized<2, GN_REALS, uint8_t>(
      kMul, kCheap, []<typename T>(T x, T y) -> T { return Wrapping(x) * Wrapping(y); });
  // Spelt out, since the operator checks every product for NaN.
  table.AddVectorized<2, Complex64, Complex128>(kMul, kCheap, []<typename T>(T x, T y) {
    return T(x.real() * y.real() - x.imag() * y.imag(), x.real() * y.imag() + x.imag() * y.real());
  });
  table.AddVectorized<2, float, double, Complex128>(
      kMulNoNan, kCheap, []<typename T>(T x, T y) { return y == T() ? T() : x * y; });
  table.Add<1, GN_NUMBERS>(kNeg, kCheap, [](auto x) { return Negate(x); });
  table.Add<1, GN_WIDE_INTEGERS, double, Complex128>(
      kSquare, kCheap, []<typename T>(T x) -> T { return Wrapping(x) * Wrapping(x); });
  table.Add<2, int64_t, double>(kSquaredDifference, kCheap, []<typename T>(T x, T y) -> T {
    return (Wrapping(x) - Wrapping(y)) * (Wrapping(x) - Wrapping(y));
  });
  table.Add<2, Complex128>(kSquaredDifference, kCheap,
                           [](auto x, auto y) { return std::conj(x - y) * (x - y); });
  table.Add<2, GN_WIDE_INTEGERS>(kPow, kDivision,
                                 [](auto x, auto y) { return IntegerPower(x, y); });
}

void AddDivisions(ElementLoopTable& table) {
  table.Add<2, GN_INTEGERS, Complex128>(kDiv, kDivision,
                                        [](auto x, auto y) { return Quotient(x, y); });
  table.AddVectorized<2, double>(kDiv, kDivision, std::divides<>());
  table.Add<1, double, Complex128>(kReciprocal, kDivision, [](auto x) { return 1.0 / x; });
  table.AddVectorized<2, float, double, Complex128>(
      kDivNoNan, kDivision, []<typename T>(T x, T y) { return y == T() ? T() : x / y; });
  table.AddVectorized<2, float, double, Complex128>(
      kXdivy, kDivision, []<typename T>(T x, T y) { return x == T() ? x : x / y; });
  table.Add<2, GN_WIDE_INTEGERS>(kTruncateDiv, kDivision,
                                 [](auto x, auto y) { return Quotient(x, y); });
  table.AddVectorized<2, float, double>(kTruncateDiv, kDivision,
                                        [](auto x, auto y) { return std::trunc(x / y); });
  table.Add<2, GN_INTEGERS>(kFloorDiv, kDivision, []<typename T>(T x, T y) -> T {
    return Quotient(x, y) - RoundsDown(Remainder(x, y), y);
  });
  table.AddVectorized<2, float, double>(kFloorDiv, kDivision,
                                        [](auto x, auto y) { return std::floor(x / y); });
  table.Add<2, GN_WIDE_INTEGERS, double>(kMod, kDivision,
                                         [](auto x, auto y) { return Remainder(x, y); });
  table.Add<2, GN_REALS>(kFloorMod, kDivision, []<typename T>(T x, T y) -> T {
    const T remainder = Remainder(x, y);
    return RoundsDown(remainder, y) ? remainder + y : remainder;
  });
}

void AddOrderings(ElementLoopTable& table) {
  table.AddVectorized<2, GN_REALS, uint8_t>(kLess, kCheap, std::less<>());
  table.AddVectorized<2, GN_REALS, uint8_t>(kLessEqual, kCheap, std::less_equal<>());
  table.AddVectorized<2, GN_REALS, uint8_t>(kGreater, kCheap, std::greater<>());
  table.AddVectorized<2, GN_REALS, uint8_t>(kGreaterEqual, kCheap, std::greater_equal<>());
  table.AddVectorized<2, GN_NUMBERS, uint8_t, float, bool, std::string>(kEqual, kCheap,
                                                                        std::equal_to<>());
  table.AddVectorized<2, GN_NUMBERS, uint8_t, float, bool, std::string>(kNotEqual, kCheap,
                                                                        std::not_equal_to<>());
  table.Add<3, float, double>(kApproximateEqual, kCheap, [](auto x, auto y, auto tolerance) {
    return std::abs(x - y) <= tolerance;
  });
  // NaN in either operand wins.
  table.AddVectorized<2, GN_REALS, uint8_t>(
      kMaximum, kCheap, [](auto x, auto y) { return std::isnan(y) || y > x ? y : x; });
  table.AddVectorized<2, GN_REALS, uint8_t>(
      kMinimum, kCheap, [](auto x, auto y) { return std::isnan(y) || y < x ? y : x; });
  table.Add<3, GN_WIDE_INTEGERS, double>(
      kClipByValue, kCheap, [](auto x, auto low, auto high) { return Clip(x, low, high); });
  table.Add<3, Complex128>(kClipByValue, kCheap, [](auto x, auto low, auto high) {
    return Complex128(Clip(x.real(), low.real(), high.real()),
                      Clip(x.imag(), low.imag(), high.imag()));
  });
  table.Add<1, GN_WIDE_INTEGERS, double>(kRelu, kCheap,
                                         []<typename T>(T x) { return std::max(x, T{0}); });
  table.Add<1, GN_WIDE_INTEGERS, double>(kRelu6, kCheap,
                                         []<typename T>(T x) { return Clip<T>(x, 0, 6); });
  table.Add<2, GN_WIDE_INTEGERS, double>(kReluGrad, kCheap,
                                         []<typename T>(T dy, T x) { return dy * T(x > 0); });
  table.AddVectorized<2, GN_WIDE_INTEGERS, double>(kRelu6Grad, kCheap, []<typename T>(T dy, T x) {
    return dy * ((x > 0) & (x < 6) ? T{1} : T{0});
  });
  table.Add<1, GN_WIDE_INTEGERS>(kAbs, kCheap,
                                 [](auto x) { return IsNegative(x) ? Negate(x) : x; });
  table.AddVectorized<1, int64_t, float, double>(kSign, kCheap, []<typename T>(T x) {
    return x > 0 ? T{1} : x < 0 ? T{-1} : x == 0 ? T{0} : x;
  });
  table.Add<1, int64_t>(kRound, kCheap, [](auto x) { return x; });
}

void AddLogic(ElementLoopTable& table) {
  table.Add<1, bool>(kLogicalNot, kCheap, std::logical_not<>());
  table.Add<2, bool>(kLogicalAnd, kCheap, [](bool x, bool y) -> bool { return x & y; });
  table.Add<2, bool>(kLogicalOr, kCheap, [](bool x, bool y) -> bool { return x | y; });
  table.Add<1, GN_WIDE_INTEGERS>(kInvert, kCheap, std::bit_not<>());
  table.Add<2, GN_INTEGERS>(kBitwiseAnd, kCheap, std::bit_and<>());
  table.Add<2, GN_INTEGERS>(kBitwiseOr, kCheap, std::bit_or<>());
  table.Add<2, GN_INTEGERS>(kBitwiseXor, kCheap, std::bit_xor<>());
  // The last operand of these is the bit width of the node's type, which may be a narrower one.
  table.AddVectorized<3, GN_INTEGERS>(kLeftShift, kCheap, []<typename T>(T x, T y, T width) -> T {
    return Wrapping(x) << Clip<T>(y, 0, width - 1);
  });
  table.AddVectorized<3, GN_INTEGERS>(kRightShift, kCheap, []<typename T>(T x, T y, T width) -> T {
    return x >> Clip<T>(y, 0, width - 1);
  });
  table.Add<2, GN_WIDE_INTEGERS>(kPopulationCount, kCheap, [](auto x, auto width) -> uint8_t {
    return std::popcount(Wrapping(x) << (64 - width));
  });
  AddSelections<GN_NUMBERS, bool, std::string>(table);
}

#undef GN_WIDE_INTEGERS
#undef GN_INTEGERS
#undef GN_REALS
#undef GN_NUMBERS

}  // namespace

void AddArithmeticLoops(ElementLoopTable& table) {
  AddRingOperations(table);
  AddDivisions(table);
  AddOrderings(table);
  AddLogic(table);
}

}  // namespace grapnel
