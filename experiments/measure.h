// What a step costs.
#pragma once

#include <optional>

#include "base/statistics.h"
#include "costs/run_profile.h"
#include "experiments/experiment.h"
#include "experiments/request_sample.h"

namespace grapnel {

struct MeasureOptions {
  int steps = 0;  // Timed steps; 0 runs for `seconds`.
  double seconds = 1.5;
  int traced_steps = 3;
  Progress progress;
  std::optional<int> warmup_steps;  // At each shape of the requests; by default the cluster's.
};

struct NodeCost {
  std::string name;
  std::string op;
  std::string device;
  double micros = 0;  // In one step, summed over its runs.
  int64_t output_bytes = 0;
};

struct RequestTime {
  int64_t index = 0;
  std::string name;
  double micros = 0;  // The median of its steps.
};

struct RequestTimes {
  RequestUse use;
  double mean_micros = 0;  // Of the requests' medians.
  RequestTime median;      // The one that is traced, and that the cluster is left with.
  RequestTime slowest;
};

struct Measurement {
  Interval step_micros;  // The median.
  int timed_steps = 0;
  int64_t peak_memory_bytes = 0;  // On the fullest device.
  std::vector<NodeCost> nodes;    // Medians of the traced steps, the costliest first.
  RunProfile profile;             // Of the last of the traced steps with the most nodes.
  RuntimeInfo runtime;
  std::optional<RequestTimes> requests;  // Where the item has any.
};

// The cluster's warm-up, then timed steps, then traced ones. The timed steps take a sample of the
// item's requests in turn; the peak memory covers the largest of them too.
StatusOr<Measurement> Measure(Cluster& cluster, const GrapplerItem& item,
                              const MeasureOptions& options = {});

// The item, fed the request that the measurement's nodes are of.
StatusOr<GrapplerItem> TracedItem(const GrapplerItem& item, const Measurement& measurement);

}  // namespace grapnel
