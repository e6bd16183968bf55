// A CPU's own figures: its memory's levels, and what its further cores add.
#pragma once

#include <map>

#include "experiments/experiment.h"
#include "proto/device.pb.h"

namespace grapnel {

struct MachineSurvey {
  std::map<double, double, std::greater<>> bandwidths;  // In GB/s, by footprint.
  double micros_together = 1, micros_alone = 1;  // Of the speed probe, on all threads and on one.
};

class MachineSurveyor {
 public:
  // `own` makes clusters of grapnel's runtime, on the same CPU as `calibrated`.
  MachineSurveyor(const ClusterFactory& calibrated, const ClusterFactory& own)
      : calibrated_(calibrated), own_(own) {}

  StatusOr<MachineSurvey> Survey(int cores);

 private:
  const ClusterFactory& calibrated_;
  const ClusterFactory& own_;
  std::unique_ptr<Cluster> alone_;  // Kept, since TensorFlow starts a process for it.
};

// To the best that any of the surveys found. There is at least one.
void SetMachineFigures(const std::vector<MachineSurvey>& surveys, proto::DeviceProfile& profile);

}  // namespace grapnel
