// Scalar loops for real and complex functions and their gradients.
#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <cmath>
#include <numbers>

#include "kernels/cpu/math/element_loop_table.h"
#include "kernels/cpu/math/special_functions.h"
#include "kernels/cpu/math/special_integrals.h"
#include "kernels/cpu/math/special_tables.h"

namespace grapnel {
namespace {

using enum ScalarFunction;

constexpr float kCheap = 3;
constexpr float kElementary = 30;
constexpr float kSpecial = 300;
constexpr double kSeluScale = 1.0507009873554804934;
constexpr double kSeluScaledAlpha = 1.7580993408473768599;

float Conj(float x) { return x; }
double Conj(double x) { return x; }
Complex128 Conj(Complex128 z) { return std::conj(z); }

float Halved(float x) { return 0.5f * x; }
template <typename T>
T Halved(T x) {
  return 0.5 * x;
}

double Log1p(double x) { return std::log1p(x); }
Complex128 Log1p(Complex128 z) {
  const Complex128 sum = 1.0 + z;
  if (sum == 1.0) return z;
  // The quotient undoes the rounding of the sum.
  return sum == z ? std::log(sum) : z * (std::log(sum) / (sum - 1.0));
}

double Expm1(double x) { return std::expm1(x); }
Complex128 Expm1(Complex128 z) {
  const double half_sine = std::sin(z.imag() / 2), scale = std::exp(z.real());
  return {std::expm1(z.real()) - 2 * scale * half_sine * half_sine, scale * std::sin(z.imag())};
}

double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

void AddElementaryFunctions(ElementLoopTable& table) {
  const auto add = [&](ScalarFunction function, auto body) {
    table.Add<1, double, Complex128>(function, kElementary, body);
  };
  add(kAcos, [](auto x) { return std::acos(x); });
  add(kAcosh, [](auto x) { return std::acosh(x); });
  add(kAsin, [](auto x) { return std::asin(x); });
  add(kAsinh, [](auto x) { return std::asinh(x); });
  add(kAtan, [](auto x) { return std::atan(x); });
  add(kAtanh, [](auto x) { return std::atanh(x); });
  add(kCosh, [](auto x) { return std::cosh(x); });
  add(kExp, [](auto x) { return std::exp(x); });
  add(kExpm1, [](auto x) { return Expm1(x); });
  add(kLog, [](auto x) { return std::log(x); });
  add(kLog1p, [](auto x) { return Log1p(x); });
  add(kRsqrt, [](auto x) { return 1.0 / std::sqrt(x); });
  add(kSigmoid, [](auto x) { return 1.0 / (1.0 + std::exp(-x)); });
  add(kSinh, [](auto x) { return std::sinh(x); });
  add(kTan, [](auto x) { return std::tan(x); });
  add(kTanh, [](auto x) { return std::tanh(x); });
  table.AddVectorized<1, double, Complex128>(kSqrt, kElementary,
                                             [](auto x) { return std::sqrt(x); });
  table.Add<1, float, double, Complex128>(kCos, kElementary, [](auto x) { return std::cos(x); });
  table.Add<1, float, double, Complex128>(kSin, kElementary, [](auto x) { return std::sin(x); });
  table.Add<2, double, Complex128>(kPow, kSpecial, [](auto x, auto y) { return std::pow(x, y); });
  table.Add<2, double>(kAtan2, kElementary, [](double y, double x) { return std::atan2(y, x); });
  table.Add<2, double, Complex128>(kXlogy, kElementary,
                                   [](auto x, auto y) { return x == 0.0 ? x : x * std::log(y); });
  table.Add<2, double, Complex128>(kXlog1py, kElementary,
                                   [](auto x, auto y) { return x == 0.0 ? x : x * Log1p(y); });
  table.Add<2, double>(kLogAddExp, kElementary, [](double x, double y) {
    if (x == y) return x + std::numbers::ln2;
    return std::max(x, y) + std::log1p(std::exp(-std::abs(x - y)));
  });
}

void AddFloatProperties(ElementLoopTable& table) {
  table.Add<1, double>(kAbs, kCheap, [](double x) { return std::abs(x); });
  table.AddVectorized<1, double>(kCeil, kCheap, [](double x) { return std::ceil(x); });
  table.AddVectorized<1, double>(kFloor, kCheap, [](double x) { return std::floor(x); });
  table.AddVectorized<1, double>(kRound, kCheap, [](double x) { return std::rint(x); });
  table.AddVectorized<1, float, double>(kIsFinite, kCheap, [](auto x) { return std::isfinite(x); });
  table.AddVectorized<1, float, double>(kIsInf, kCheap, [](auto x) { return std::isinf(x); });
  table.AddVectorized<1, float, double>(kIsNan, kCheap, [](auto x) { return std::isnan(x); });
  table.Add<2, float, double>(kNextAfter, kElementary,
                              [](auto x, auto y) { return std::nextafter(x, y); });
}

void AddComplexParts(ElementLoopTable& table) {
  table.Add<2, float, double>(kComplex, kCheap, [](auto x, auto y) { return std::complex(x, y); });
  table.Add<1, Complex64, Complex128>(kReal, kCheap, [](auto z) { return z.real(); });
  table.Add<1, Complex64, Complex128>(kImag, kCheap, [](auto z) { return z.imag(); });
  table.Add<1, Complex64, Complex128>(kComplexAbs, kElementary, [](auto z) { return std::abs(z); });
  table.Add<1, Complex128>(kAngle, kElementary, [](auto z) { return std::arg(z); });
  table.Add<1, double, Complex128>(kConj, kCheap, [](auto z) { return Conj(z); });
  table.Add<1, Complex128>(kSign, kElementary,
                           [](auto z) { return z == 0.0 ? Complex128() : z / std::abs(z); });
}

void AddActivations(ElementLoopTable& table) {
  const auto add = [&](ScalarFunction function, auto body) {
    table.Add<1, double>(function, kElementary, body);
  };
  add(kElu, [](double x) { return x < 0 ? std::expm1(x) : x; });
  add(kSelu, [](double x) { return x < 0 ? kSeluScaledAlpha * std::expm1(x) : kSeluScale * x; });
  add(kSoftplus, [](double x) { return Softplus(x); });
  add(kSoftsign, [](double x) { return x / (std::abs(x) + 1); });
  add(kHardSwish, [](double x) { return x * (std::clamp(x + 3, 0.0, 6.0) / 6); });
  add(kSwish, [](double x) { return x * (1 / (1 + std::exp(-x))); });
  add(kGeluExact, [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); });
  add(kGeluApproximate, [](double x) {
    const double u = std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x);
    return x / 2 * (1 + std::tanh(u));
  });
  table.Add<2, double>(kLeakyRelu, kCheap,
                       [](double x, double alpha) { return x > 0 ? x : x * alpha; });
}

void AddGradients(ElementLoopTable& table) {
  const auto of_activation = [&](ScalarFunction function, auto body) {
    table.AddVectorized<2, float>(function, kCheap, body);
    table.Add<2, double>(function, kCheap, body);
  };
  of_activation(kEluGrad, [](auto dy, auto y) { return y < 0 ? dy * (y + 1) : dy; });
  of_activation(kSeluGrad, []<typename T>(T dy, T y) {
    return dy * (y < 0 ? y + T(kSeluScaledAlpha) : T(kSeluScale));
  });
  of_activation(kSoftsignGrad,
                [](auto dy, auto x) { return dy / ((std::abs(x) + 1) * (std::abs(x) + 1)); });
  table.Add<2, double>(kSoftplusGrad, kElementary,
                       [](double dy, double x) { return dy / (1 + std::exp(-x)); });
  table.AddVectorized<3, float, double>(
      kLeakyReluGrad, kCheap, [](auto dy, auto x, auto alpha) { return x > 0 ? dy : dy * alpha; });
  table.Add<2, double, Complex128>(kTanhGrad, kCheap,
                                   [](auto y, auto dy) { return dy * (1.0 - y * y); });
  table.Add<2, double, Complex128>(kSigmoidGrad, kCheap,
                                   [](auto y, auto dy) { return dy * y * (1.0 - y); });

  // These are zero for a zero gradient even at a pole.
  const auto of_function = [&](ScalarFunction function, auto body) {
    table.AddVectorized<2, float>(function, kCheap, body);
    table.Add<2, double, Complex128>(function, kCheap, body);
  };
  of_function(kReciprocalGrad,
              []<typename T>(T y, T dy) { return dy == T() ? dy : -dy * Conj(y) * Conj(y); });
  of_function(kSqrtGrad,
              []<typename T>(T y, T dy) { return dy == T() ? dy : Halved(dy) / Conj(y); });
  of_function(kRsqrtGrad, []<typename T>(T y, T dy) {
    return dy == T() ? dy : -Halved(dy * Conj(y)) * Conj(y * y);
  });
}

template <auto kMap, int... kOrder>
void TableLoop(const Operand* operands, void* output, int64_t count) {
  kMap(kOrder..., static_cast<const float*>(operands[0].data), static_cast<float*>(output), count);
}

// Takes the exponential's scale off again, in double precision, where it cannot overflow early.
template <auto kMapScaled, int kOrder, int kSign>
void UnscaledLoop(const Operand* operands, void* output, int64_t count) {
  const auto* x = static_cast<const float*>(operands[0].data);
  for (int64_t i = 0; i < count; ++i) {
    float scaled;
    kMapScaled(kOrder, x + i, &scaled, 1);
    static_cast<float*>(output)[i] = scaled * std::exp(kSign * std::abs(double{x[i]}));
  }
}

void AddTabulatedFunctions(ElementLoopTable& table) {
  const auto add = [&](ScalarFunction function, FlatLoop loop) {
    table.AddLoop(function, {loop, DType::kFloat, DType::kFloat, kElementary});
  };
  add(kErfinv, TableLoop<MapInverseErf>);
  add(kNdtri, TableLoop<MapNormalQuantile>);
  add(kBesselI0e, TableLoop<MapScaledBesselI, 0>);
  add(kBesselI1e, TableLoop<MapScaledBesselI, 1>);
  add(kBesselK0e, TableLoop<MapScaledBesselK, 0>);
  add(kBesselK1e, TableLoop<MapScaledBesselK, 1>);
  add(kBesselI0, UnscaledLoop<MapScaledBesselI, 0, 1>);
  add(kBesselI1, UnscaledLoop<MapScaledBesselI, 1, 1>);
  add(kBesselK0, UnscaledLoop<MapScaledBesselK, 0, -1>);
  add(kBesselK1, UnscaledLoop<MapScaledBesselK, 1, -1>);
}

void AddSpecialFunctions(ElementLoopTable& table) {
  table.Add<1, double>(kErf, kElementary, [](double x) { return std::erf(x); });
  table.Add<1, double>(kErfc, kElementary, [](double x) { return std::erfc(x); });
  const auto unary = [&](ScalarFunction function, auto body) {
    table.Add<1, double>(function, kSpecial, body);
  };
  unary(kLgamma, [](double x) { return LogGamma(x); });
  unary(kDigamma, [](double x) { return Digamma(x); });
  unary(kErfinv, [](double x) { return InverseErf(x); });
  unary(kNdtri, [](double p) { return NormalQuantile(p); });
  unary(kExpint, [](double x) { return ExponentialIntegral(x); });
  unary(kDawsn, [](double x) { return DawsonIntegral(x); });
  unary(kSpence, [](double x) { return SpenceIntegral(x); });
  unary(kFresnelCos, [](double x) { return FresnelIntegrals(x).real(); });
  unary(kFresnelSin, [](double x) { return FresnelIntegrals(x).imag(); });
  unary(kBesselI0e, [](double x) { return ScaledBesselI(0, x); });
  unary(kBesselI1e, [](double x) { return ScaledBesselI(1, x); });
  unary(kBesselI0, [](double x) { return ScaledBesselI(0, x) * std::exp(std::abs(x)); });
  unary(kBesselI1, [](double x) { return ScaledBesselI(1, x) * std::exp(std::abs(x)); });
  unary(kBesselK0e, [](double x) { return ScaledBesselK(0, x); });
  unary(kBesselK1e, [](double x) { return ScaledBesselK(1, x); });
  unary(kBesselK0, [](double x) { return ScaledBesselK(0, x) * std::exp(-x); });
  unary(kBesselK1, [](double x) { return ScaledBesselK(1, x) * std::exp(-x); });
  unary(kBesselJ0, [](double x) { return ::j0(x); });
  unary(kBesselJ1, [](double x) { return ::j1(x); });
  unary(kBesselY0, [](double x) { return ::y0(x); });
  unary(kBesselY1, [](double x) { return ::y1(x); });
  const auto binary = [&](ScalarFunction function, auto body) {
    table.Add<2, double>(function, kSpecial, body);
  };
  binary(kIgamma, [](double a, double x) { return IncompleteGamma(a, x).lower; });
  binary(kIgammac, [](double a, double x) { return IncompleteGamma(a, x).upper; });
  binary(kIgammaGradA, [](double a, double x) { return IncompleteGammaSlope(a, x); });
  binary(kRandomGammaGrad, [](double a, double x) { return GammaSampleSlope(a, x); });
  binary(kPolygamma, [](double n, double x) { return Polygamma(n, x); });
  binary(kZeta, [](double s, double q) { return HurwitzZeta(s, q); });
  table.Add<3, double>(kBetainc, kSpecial,
                       [](double a, double b, double x) { return IncompleteBeta(a, b, x); });
}

}  // namespace

void AddFunctionLoops(ElementLoopTable& table) {
  AddElementaryFunctions(table);
  AddFloatProperties(table);
  AddComplexParts(table);
  AddActivations(table);
  AddGradients(table);
  AddSpecialFunctions(table);
  AddTabulatedFunctions(table);
}

}  // namespace grapnel
