// Loops for elementary functions from the C library's vector versions (libmvec), which are accurate
// to a unit or two in the last place.
#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <cstring>

#include "kernels/compute/simd/float_loops.h"
#include "kernels/cpu/math/element_loop_table.h"

namespace grapnel {

using EightFloats = float __attribute__((vector_size(32)));
using FourDoubles = double __attribute__((vector_size(32)));

// The names are those of the x86 vector function ABI, for AVX2.
// clang-format off
#define GN_VECTOR_FUNCTIONS(X)                                                                \
  X(Acos, acos) X(Acosh, acosh) X(Asin, asin) X(Asinh, asinh) X(Atan, atan) X(Atanh, atanh)   \
  X(Cos, cos) X(Cosh, cosh) X(Erf, erf) X(Erfc, erfc) X(Exp, exp) X(Expm1, expm1) X(Log, log) \
  X(Log1p, log1p) X(Sin, sin) X(Sinh, sinh) X(Tan, tan) X(Tanh, tanh)
// clang-format on
#define GN_DECLARE(Name, name)                                     \
  EightFloats Float##Name(EightFloats) asm("_ZGVdN8v_" #name "f"); \
  FourDoubles Double##Name(FourDoubles) asm("_ZGVdN4v_" #name);
GN_VECTOR_FUNCTIONS(GN_DECLARE)
#undef GN_DECLARE
EightFloats FloatAtan2(EightFloats, EightFloats) asm("_ZGVdN8vv_atan2f");
FourDoubles DoubleAtan2(FourDoubles, FourDoubles) asm("_ZGVdN4vv_atan2");

namespace {

constexpr float kCost = 4;

// The last elements take the vector function too, so that a result does not depend on its place.
template <typename T, typename Vector, auto kFunction, size_t... kIndices>
[[gnu::target("avx2")]] void VectorFunctionLoop(const Operand* operands, void* output,
                                                int64_t count) {
  constexpr int64_t kWidth = sizeof(Vector) / sizeof(T);
  const T* const in[] = {static_cast<const T*>(operands[kIndices].data)...};
  const int64_t steps[] = {operands[kIndices].step...};
  T* out = static_cast<T*>(output);
  for (int64_t first = 0; first < count; first += kWidth) {
    const bool is_whole = count - first >= kWidth;
    Vector x[sizeof...(kIndices)];
    for (size_t i = 0; i < std::size(x); ++i) {
      if (steps[i] && is_whole) {
        std::memcpy(&x[i], in[i] + first, sizeof(Vector));
        continue;
      }
      for (int lane = 0; lane < kWidth; ++lane) {
        x[i][lane] = in[i][std::min(first + lane, count - 1) * steps[i]];
      }
    }
    const Vector y = kFunction(x[kIndices]...);
    if (is_whole) {
      std::memcpy(out + first, &y, sizeof y);
    } else {
      for (int lane = 0; lane < count - first; ++lane) out[first + lane] = y[lane];
    }
  }
}

template <auto kOfFloats, auto kOfDoubles, size_t... kIndices>
void AddBoth(ElementLoopTable& table, ScalarFunction function) {
  table.AddLoop(function, {VectorFunctionLoop<float, EightFloats, kOfFloats, kIndices...>,
                           DType::kFloat, DType::kFloat, kCost});
  table.AddLoop(function, {VectorFunctionLoop<double, FourDoubles, kOfDoubles, kIndices...>,
                           DType::kDouble, DType::kDouble, 2 * kCost});
}

// x * kInner(y), which where `kZeroWins` is zero for a zero x whatever y is.
template <ScalarFunction kInner, bool kZeroWins>
void TimesFunctionLoop(const Operand* operands, void* output, int64_t count) {
  constexpr int64_t kSize = OperandBlocks<float>::kSize;
  const FlatLoop inner = FindFloatLoop(kInner);
  const OperandBlocks<float> x(operands[0], count), y(operands[1], count);
  float factors[kSize];
  for (int64_t first = 0; first < count; first += kSize) {
    const int64_t size = std::min(count - first, kSize);
    MapFloats(inner, y.At(first), factors, size);
    RunWithAvx2([&] {
      MapBlock(
          static_cast<float*>(output) + first, size,
          [](float a, float b) { return kZeroWins && a == 0 ? a : a * b; }, x.At(first), factors);
    });
  }
}

void ComplexExpLoop(const Operand* operands, void* output, int64_t count) {
  constexpr int64_t kSize = OperandBlocks<float>::kSize;
  float scales[kSize], cosines[kSize], sines[kSize];
  for (int64_t first = 0; first < count; first += kSize) {
    const int64_t size = std::min(count - first, kSize);
    const Complex64* z = static_cast<const Complex64*>(operands[0].data) + first;
    for (int64_t i = 0; i < size; ++i) {
      scales[i] = z[i].real();
      sines[i] = z[i].imag();
    }
    MapFloats(FindFloatLoop(ScalarFunction::kExp), scales, scales, size);
    MapFloats(VectorFunctionLoop<float, EightFloats, FloatCos, 0>, sines, cosines, size);
    MapFloats(VectorFunctionLoop<float, EightFloats, FloatSin, 0>, sines, sines, size);
    for (int64_t i = 0; i < size; ++i) {
      const Complex64 power(scales[i] * cosines[i], scales[i] * sines[i]);
      // The library knows what infinities give.
      static_cast<Complex64*>(output)[first + i] =
          std::isfinite(power.real()) ? power : Complex64(std::exp(Complex128(z[i])));
    }
  }
}

}  // namespace

void AddVectorMathLoops(ElementLoopTable& table) {
  using enum ScalarFunction;
#define GN_ADD(Name, name) AddBoth<Float##Name, Double##Name, 0>(table, k##Name);
  GN_VECTOR_FUNCTIONS(GN_ADD)
#undef GN_ADD
  AddBoth<FloatAtan2, DoubleAtan2, 0, 1>(table, kAtan2);
  table.AddLoop(kExp, {ComplexExpLoop, DType::kComplex64, DType::kComplex64, 3 * kCost});
  const auto add = [&](ScalarFunction function, FlatLoop loop) {
    table.AddLoop(function, {loop, DType::kFloat, DType::kFloat, kCost});
  };
  add(kXlogy, TimesFunctionLoop<kLog, /*kZeroWins=*/true>);
  add(kXlog1py, TimesFunctionLoop<kLog1p, /*kZeroWins=*/true>);
  add(kSoftplusGrad, TimesFunctionLoop<kSigmoid, /*kZeroWins=*/false>);
}

#undef GN_VECTOR_FUNCTIONS

}  // namespace grapnel
