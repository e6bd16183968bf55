#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <cmath>
#include <numbers>

#include "kernels/compute/simd/float_loops.h"
#include "kernels/cpu/math/special_functions.h"
#include "kernels/cpu/math/special_tables.h"

namespace grapnel {
namespace {

// A smooth function on [0, end), as cubics through the Chebyshev nodes of equal pieces.
class SmoothTable {
 public:
  SmoothTable(double end, double (*function)(double)) : end_(end) {
    double nodes[kNodes];
    for (int k = 0; k < kNodes; ++k) {
      nodes[k] = (1 - std::cos(std::numbers::pi * (k + 0.5) / kNodes)) / 2;
    }
    for (int piece = 0; piece < kPieces; ++piece) {
      // Newton's divided differences, multiplied out.
      double* c = coefficients_[piece];
      for (int k = 0; k < kNodes; ++k) c[k] = function((piece + nodes[k]) * end / kPieces);
      for (int order = 1; order < kNodes; ++order) {
        for (int k = kNodes - 1; k >= order; --k) {
          c[k] = (c[k] - c[k - 1]) / (nodes[k] - nodes[k - order]);
        }
      }
      for (int order = kNodes - 2; order >= 0; --order) {
        for (int k = order; k < kNodes - 1; ++k) c[k] -= nodes[order] * c[k + 1];
      }
    }
  }

  // y = factor(x) * table(place(x)), or exact(x) where the place is outside the table. `places`
  // fills in a block of them. Each stage is a loop of its own, so that most vectorize.
  template <typename Places, typename Factor, typename Exact>
  void Map(const float* x, float* y, int64_t count, Places places, Factor factor,
           Exact exact) const {
    double place[kBlock], scale[kBlock];
    const double pieces_per_unit = kPieces / end_;
    for (int64_t first = 0; first < count; first += kBlock) {
      const int64_t size = std::min(kBlock, count - first);
      Vectorized([&] {
        places(x + first, place, size);
        MapBlock(scale, size, factor, x + first, place);
      });
      for (int64_t i = 0; i < size; ++i) {
        const double position = place[i] * pieces_per_unit;
        if (!(position >= 0 && position < kPieces)) [[unlikely]] {
          y[first + i] = static_cast<float>(exact(x[first + i]));
          continue;
        }
        const auto piece = static_cast<int>(position);
        const double *c = coefficients_[piece], t = position - piece;
        y[first + i] = static_cast<float>(scale[i] * (c[0] + t * (c[1] + t * (c[2] + t * c[3]))));
      }
    }
  }

  static constexpr int64_t kBlock = 256;

 private:
  static constexpr int kPieces = 256, kNodes = 4;

  double end_;
  double coefficients_[kPieces][kNodes];
};

// x = inside * g(w) has erf(x) = inside, where w = -log(1 - inside^2) and g is smooth.
template <typename Inside, typename Rest, typename Exact>
void MapErfSolutions(const float* x, float* y, int64_t count, Inside inside, Rest rest,
                     Exact exact) {
  static const SmoothTable kRatio(20, [](double w) {
    const double erf = std::sqrt(-std::expm1(-w));
    return -NormalQuantile(std::exp(-w) / (2 + 2 * erf)) / (std::numbers::sqrt2 * erf);
  });
  const auto places = [=](const float* given, double* w, int64_t size) {
    float logs[SmoothTable::kBlock];
    MapBlock(logs, size, rest, given);
    MapFloats(FindFloatLoop(ScalarFunction::kLog), logs, logs, size);
    MapBlock(
        w, size, [](float log) { return -log; }, logs);
  };
  kRatio.Map(
      x, y, count, places, [=](float given, double) { return inside(given); }, exact);
}

}  // namespace

void MapInverseErf(const float* x, float* y, int64_t count) {
  MapErfSolutions(
      x, y, count, [](double erf) { return erf; },
      [](double erf) { return static_cast<float>((1 - erf) * (1 + erf)); }, InverseErf);
}

void MapNormalQuantile(const float* p, float* y, int64_t count) {
  MapErfSolutions(
      p, y, count, [](double below) { return std::numbers::sqrt2 * (2 * below - 1); },
      [](double below) { return static_cast<float>(4 * below * (1 - below)); }, NormalQuantile);
}

// Without their factors for large and small x, both are smooth in t = 1 / (1 + |x|).
void MapScaledBesselI(int order, const float* x, float* y, int64_t count) {
  static const SmoothTable kTables[] = {
      {1, [](double t) { return ScaledBesselI(0, 1 / t - 1) / std::sqrt(t); }},
      {1, [](double t) { return ScaledBesselI(1, 1 / t - 1) / (std::sqrt(t) * (1 - t)); }}};
  const auto places = [](const float* given, double* t, int64_t size) {
    MapBlock(
        t, size, [](double z) { return std::isinf(z) ? -1 : 1 / (1 + std::abs(z)); }, given);
  };
  kTables[order].Map(
      x, y, count, places,
      [order](float z, double t) { return std::sqrt(t) * (order ? z * t : 1); },
      [order](double z) { return ScaledBesselI(order, z); });
}

// Both are smooth in log(x).
void MapScaledBesselK(int order, const float* x, float* y, int64_t count) {
  constexpr double kReach = 12;
  static const SmoothTable kTables[] = {
      {2 * kReach, [](double u) { return ScaledBesselK(0, std::exp(u - kReach)); }},
      {2 * kReach, [](double u) { return ScaledBesselK(1, std::exp(u - kReach)); }}};
  const auto places = [](const float* given, double* u, int64_t size) {
    for (int64_t i = 0; i < size; ++i) u[i] = std::log(double{given[i]}) + kReach;
  };
  kTables[order].Map(
      x, y, count, places, [](float, double) { return 1.0; },
      [order](double z) { return ScaledBesselK(order, z); });
}

}  // namespace grapnel
