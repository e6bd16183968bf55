// Special functions that the C library lacks. Each takes bounded time, and gives NaN outside its
// domain.
#pragma once

namespace grapnel {

// log |Gamma(x)|. Unlike std::lgamma it is thread-safe.
double LogGamma(double x);
double Digamma(double x);
// The n-th derivative of Digamma.
double Polygamma(double n, double x);
// The sum of (q + k)^-s over k from 0 up.
double HurwitzZeta(double s, double q);

double InverseErf(double x);
// The inverse of the standard normal distribution function.
double NormalQuantile(double p);

// The regularized incomplete gamma functions, which add up to one.
struct GammaTails {
  double lower, upper;
};
GammaTails IncompleteGamma(double a, double x);
// The lower one's derivative in `a`.
double IncompleteGammaSlope(double a, double x);
// How a sample `x` of the gamma distribution moves with `a`, at a fixed quantile.
double GammaSampleSlope(double a, double x);
// Regularized.
double IncompleteBeta(double a, double b, double x);

// The modified Bessel functions of order 0 or 1: I(x) exp(-|x|) and K(x) exp(x).
double ScaledBesselI(int order, double x);
double ScaledBesselK(int order, double x);

}  // namespace grapnel
