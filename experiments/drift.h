// How a machine's speed wanders, from a few small graphs that are timed again and again.
#pragma once

#include <cstddef>
#include <vector>

namespace grapnel {

class DriftLog {
 public:
  // A time for each probe, always in the same order.
  void Add(std::vector<double> micros) { timings_.push_back(std::move(micros)); }
  size_t size() const { return timings_.size(); }

  // The relative distance from the usual speed that nine spells in ten stayed within, for the
  // least steady probe. A spell is several timings in a row, and so about as long as a measurement.
  double Drift() const;
  // For each gap between two timings, whether the machine was near its usual speed at both. True of
  // at least half of them.
  std::vector<bool> CalmGaps() const;
  // The first probe's times over its usual one, in order: up to `most`, evenly spaced.
  std::vector<double> Slowdowns(size_t most) const;

 private:
  std::vector<double> TimesOf(size_t probe) const;
  // For each `length` timings in a row: how far their median is from the usual one.
  std::vector<double> Strays(size_t length) const;

  std::vector<std::vector<double>> timings_;
};

// The factor between the two, less 1.
double Discrepancy(double a, double b);
// The least value that nine in ten do not exceed.
double NineInTen(std::vector<double> values);

}  // namespace grapnel
