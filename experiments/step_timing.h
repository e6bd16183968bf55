// One brief measurement of a microbenchmark, and what it says about each kernel.
#pragma once

#include <map>
#include <string>

#include "costs/cpu_fit.h"
#include "experiments/experiment.h"

namespace grapnel {

// No time counts as less, so that times can divide.
inline constexpr double kLeastMicros = 1e-3;

struct StepTiming {
  struct Node {
    double micros = 0;  // Over all of its runs, from three traces.
    double runs = 1;
    int64_t kept_bytes = 0;
  };

  double step_micros = 0;  // The untraced median, as `measure` reports it.
  std::map<std::string, Node, std::less<>> nodes;
};

// A graph takes several steps to settle in the caches, and a trace unsettles it again. So it is
// warmed up, then timed, and only then traced. The cluster has a prepared step.
StatusOr<StepTiming> TimeStep(Cluster& cluster);
// The same in a new cluster.
StatusOr<StepTiming> TimeItem(const ClusterFactory& factory, const StatusOr<GrapplerItem>& item,
                              const PassSettings& passes = {});

struct StepOverheads {
  double step_micros = 0;     // That no kernel takes.
  double tracing_micros = 0;  // What a trace adds to each run of a node; it may be negative.
};

// Shares the step's time among the workload's kernels, as the trace does. A kernel that the trace
// does not show as the workload has it gives no sample. The samples point into the workload.
TimedGraph SampleKernels(const Workload& workload, const StepTiming& timing,
                         const StepOverheads& overheads);

}  // namespace grapnel
