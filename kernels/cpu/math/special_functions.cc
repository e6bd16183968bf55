#include "kernels/cpu/math/special_functions.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <numbers>
#include <utility>

namespace grapnel {
namespace {

using std::numbers::pi;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr int kMaxTerms = 10000;
// The Bernoulli numbers B2, B4, ...
constexpr double kBernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
// From here on, asymptotic series in those numbers reach full precision.
constexpr double kAsymptotic = 16;

bool IsWhole(double x) { return x == std::floor(x); }

// first + a1 / (b1 + a2 / (b2 + ...)) by Lentz's method, where `term(k)` gives {ak, bk}.
template <typename Term>
double ContinuedFraction(double first, Term term) {
  const auto nonzero = [](double x) { return x == 0 ? 1e-300 : x; };
  double value = nonzero(first), c = value, d = 0;
  for (int k = 1; k < kMaxTerms; ++k) {
    const auto [a, b] = term(k);
    d = 1 / nonzero(b + a * d);
    c = nonzero(b + a / c);
    value *= c * d;
    if (!(std::abs(c * d - 1) > kEpsilon)) break;
  }
  return value;
}

// The x from 0 up with erf(x) = inside and erfc(x) = outside. Taking both loses no precision at
// either end. Halley's method refines an estimate from 1 - erf(x)^2 ~ exp(-4x^2 / pi).
double SolveErf(double inside, double outside) {
  if (!(outside > 0)) return outside == 0 ? kInfinity : kNan;
  const double log_rest = -std::log(outside * (2 - outside));
  double x = std::sqrt(std::max(log_rest * pi / 4, log_rest - std::log(1 + pi * log_rest) / 2));
  for (int step = 0; step < 8; ++step) {
    const double error = inside < 0.5 ? std::erf(x) - inside : outside - std::erfc(x);
    const double newton = error / (2 * std::numbers::inv_sqrtpi * std::exp(-x * x));
    x -= newton / (1 + x * newton);
    if (std::abs(newton) <= kEpsilon * x) break;
  }
  return x;
}

// Converges quickly for x below (a + 1) / (a + b + 2).
double LowerBetaTail(double a, double b, double x) {
  const double fraction = ContinuedFraction(1, [=](int k) {
    const int m = k / 2;
    const double numerator = k % 2 ? -(a + m) * (a + b + m) : m * (b - m);
    return std::pair(numerator * x / ((a + k - 1) * (a + k)), 1.0);
  });
  const double log_beta = LogGamma(a) + LogGamma(b) - LogGamma(a + b);
  return std::exp(a * std::log(x) + b * std::log1p(-x) - log_beta) / (a * fraction);
}

}  // namespace

double LogGamma(double x) {
  int sign = 0;
  return ::lgamma_r(x, &sign);
}

double Digamma(double x) {
  double sum = 0;
  if (x <= 0) {
    if (IsWhole(x)) return kNan;
    sum = -pi / std::tan(pi * (x - std::round(x)));
    x = 1 - x;
  }
  // The sum of 1 / x is kept as one fraction, to divide only once.
  double numerator = 0, denominator = 1;
  for (; x < kAsymptotic; x += 1) {
    numerator = numerator * x + denominator;
    denominator *= x;
  }
  const double inverse = 1 / x;
  double series = 0;
  for (int k = std::ssize(kBernoulli); k > 0; --k) {
    series = (series + kBernoulli[k - 1] / (2 * k)) * (inverse * inverse);
  }
  return sum - numerator / denominator + (std::log(x) - inverse / 2 - series);
}

double Polygamma(double n, double x) {
  if (n < 0 || !IsWhole(n)) return kNan;
  if (n == 0) return Digamma(x);
  return std::pow(-1, n + 1) * std::exp(LogGamma(n + 1)) * HurwitzZeta(n + 1, x);
}

// Direct terms, and then the Euler-Maclaurin formula for the rest.
double HurwitzZeta(double s, double q) {
  if (s == 1) return kInfinity;
  if (!(s > 1) || std::isnan(q)) return kNan;
  if (q <= 0 && IsWhole(q)) return IsWhole(s / 2) ? kInfinity : kNan;
  if (q < 0 && !IsWhole(s)) return kNan;
  double sum = 0;
  const double direct_end = kAsymptotic + std::min(s, 100.0);
  if (q < -direct_end) {
    // The terms below zero are the difference of two mirrored sums.
    const double fraction = q - std::floor(q);
    sum = std::pow(-1, s) * (HurwitzZeta(s, 1 - fraction) - HurwitzZeta(s, 1 - q));
    q = fraction;
  }
  // A small whole power, as a polygamma's is, needs only a few multiplications.
  const int whole = IsWhole(s) && s <= 8 ? static_cast<int>(s) : 0;
  for (; q < direct_end; q += 1) sum += whole ? __builtin_powi(1 / q, whole) : std::pow(q, -s);
  const double power = std::pow(q, -s);
  if (power == 0) return sum;
  sum += power * (q / (s - 1) + 0.5);
  double factor = power * s / (2 * q), order = 2;
  for (const double bernoulli : kBernoulli) {
    sum += bernoulli * factor;
    factor *= (s + order - 1) * (s + order) / ((order + 1) * (order + 2) * q * q);
    order += 2;
  }
  return sum;
}

double InverseErf(double x) { return std::copysign(SolveErf(std::abs(x), 1 - std::abs(x)), x); }

double NormalQuantile(double p) {
  const double x = SolveErf(std::abs(2 * p - 1), 2 * std::min(p, 1 - p));
  return std::copysign(std::numbers::sqrt2 * x, p - 0.5);
}

GammaTails IncompleteGamma(double a, double x) {
  if (!(a > 0 && x >= 0)) return {x == 0 ? 0 : kNan, kNan};
  if (x == kInfinity) return {1, 0};
  if (x == 0 || a == kInfinity) return {0, 1};
  const double scale = std::exp(a * std::log(x) - x - LogGamma(a));
  if (x > a + 1) {
    const double upper = scale / ContinuedFraction(x + 1 - a, [=](int k) {
                           return std::pair(k * (a - k), x + 2 * k + 1 - a);
                         });
    return {1 - upper, upper};
  }
  double term = 1 / a, sum = term;
  for (int k = 1; k < kMaxTerms && term > kEpsilon * sum; ++k) sum += term *= x / (a + k);
  return {scale * sum, 1 - scale * sum};
}

double IncompleteGammaSlope(double a, double x) {
  if (x == 0 && a > 0) return 0;
  return -GammaSampleSlope(a, x) * std::exp((a - 1) * std::log(x) - x - LogGamma(a));
}

// Differentiates the two expansions above, and divides by the density.
double GammaSampleSlope(double a, double x) {
  if (!(a > 0 && x >= 0 && std::isfinite(a + x))) return kNan;
  if (x == 0) return 0;
  double log_slope = std::log(x) - Digamma(a);
  if (x > a + 1) {
    const int depth = static_cast<int>(std::min<double>(200 + 10 * std::sqrt(a), kMaxTerms));
    double fraction = x + 2 * depth + 1 - a, slope = -1;
    for (int k = depth; k > 0; --k) {
      slope = (k - k * (a - k) * slope / fraction) / fraction - 1;
      fraction = x + 2 * k - 1 - a + k * (a - k) / fraction;
    }
    return x * (log_slope - slope / fraction) / fraction;
  }
  double term = 1 / a, sum = 0;
  for (int k = 0; k < kMaxTerms && term * a > kEpsilon; ++k) {
    log_slope -= 1 / (a + k);
    sum += term * log_slope;
    term *= x / (a + k + 1);
  }
  return -x * sum;
}

double IncompleteBeta(double a, double b, double x) {
  if (!(a > 0 && b > 0 && x >= 0 && x <= 1)) return kNan;
  if (x == 0 || x == 1) return x;
  return x < (a + 1) / (a + b + 2) ? LowerBetaTail(a, b, x) : 1 - LowerBetaTail(b, a, 1 - x);
}

double ScaledBesselI(int order, double x) {
  const double size = std::abs(x);
  const bool asymptotic = size > 2 * kAsymptotic;
  double term =
      asymptotic ? 1 / std::sqrt(2 * pi * size) : std::exp(-size) * (order ? size / 2 : 1);
  double sum = term;
  for (int k = 1; std::abs(term) > kEpsilon * sum; ++k) {
    term *= asymptotic ? ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * size)
                       : size * size / (4 * k * (k + order));
    sum += term;
  }
  return order ? std::copysign(sum, x) : sum;
}

// The integral of exp(x - x cosh t) cosh(order t) over t from 0 up. For so smooth a function the
// trapezoid rule converges geometrically.
double ScaledBesselK(int order, double x) {
  if (!(x > 0)) return x == 0 ? kInfinity : kNan;
  if (x == kInfinity) return 0;
  const double step = 0.2 / std::sqrt(1 + x / 4);
  double sum = 0.5, term = 1;
  for (int k = 1; k < kMaxTerms && term > kEpsilon * sum; ++k) {
    const double half_sinh = std::sinh(k * step / 2);
    term = std::exp(-2 * x * half_sinh * half_sinh) * std::cosh(order * k * step);
    sum += term;
  }
  return sum * step;
}

}  // namespace grapnel
