// Profiles a machine from microbenchmarks, so that the simulator can predict for it.
#pragma once

#include "experiments/experiment.h"
#include "proto/device.pb.h"

namespace grapnel {

struct CalibrateOptions {
  double seconds = 120;  // For measuring; fitting takes a few more.
  Progress progress;
  // Where the clusters are TensorFlow's: grapnel's own on the same CPU, which measure its memory.
  ClusterFactory own_runtime;
};

struct Calibration {
  // Its `error` is from microbenchmarks that a trial fit was not shown, and from its `drift`.
  proto::DeviceProfile profile;
  int graphs = 0;
  int64_t kernels = 0;  // Timed ones.
  RuntimeInfo runtime;
};

// For the CPU of the clusters that `factory` makes, with as many threads as they use.
StatusOr<Calibration> Calibrate(const ClusterFactory& factory,
                                const CalibrateOptions& options = {});

}  // namespace grapnel
