// Fits a CPU's kernel models to graphs that were timed on it.
#pragma once

#include <vector>

#include "costs/fit.h"

namespace grapnel {

// The kernels of one step, which ran within the same fraction of a second.
struct TimedGraph {
  std::vector<KernelSample> samples;
  std::vector<double> runs;  // By sample.
};

// `start` has the machine's rates and memory, and a kernel model for each kind of work.
proto::DeviceProfile FitCpu(const proto::DeviceProfile& start,
                            const std::vector<TimedGraph>& graphs);

// The predicted time of the graph's kernels, over the measured one.
double PredictedShare(const TimedGraph& graph, const proto::DeviceProfile& profile);

}  // namespace grapnel
