// Timing a step at several batch sizes, lengths and counts of threads.
#pragma once

#include <optional>
#include <vector>

#include "base/statistics.h"
#include "workflows/scenario.h"

namespace grapnel::workflows {

// An empty list stands for the scenario's one value.
struct MeasureSweepRequest {
  Scenario scenario;
  std::vector<int64_t> batches;
  std::vector<int64_t> lengths;
  std::vector<int> threads;
  std::optional<double> price;  // Of the machine for an hour.
};

struct MeasuredPoint {
  double ExamplesPerSecond() const;

  int64_t batch = 1;
  int64_t length = 0;              // As in BuiltItem.
  std::optional<int64_t> threads;  // Unknown on a server that was not told.
  Interval step_micros;            // The median.
  double mean_micros = 0;          // Over the user's requests; without any, the median too.
  int timed_steps = 0;
  int64_t peak_memory_bytes = 0;
};

struct MeasureSweepResult {
  Assumptions assumptions;  // Of the first row.
  RuntimeInfo runtime;
  std::optional<double> price;
  std::vector<MeasuredPoint> rows;  // By batch, then length, then threads.
};

// Each point has a session of its own, so that none inherits another's plans or state.
StatusOr<MeasureSweepResult> MeasureSweep(const MeasureSweepRequest& request);

}  // namespace grapnel::workflows
