#include "experiments/machine_survey.h"

#include <algorithm>

#include "experiments/microbenchmarks.h"
#include "experiments/step_timing.h"

namespace grapnel {
namespace {

constexpr double kLargestFootprint = 384 * kMebibyte;
// Bandwidths within this factor of each other are one level of the hierarchy.
constexpr double kSameLevel = 1.2;

// The levels are what the kernels see, which in a virtual machine is not what the CPU reports.
void SetMemoryLevels(const MachineSurvey& survey, proto::DeviceProfile& profile) {
  std::vector<proto::DeviceProfile::MemoryLevel> levels;  // Largest first.
  for (const auto& [footprint, bandwidth] : survey.bandwidths) {
    if (!levels.empty() && bandwidth < kSameLevel * levels.back().gigabytes_per_second()) continue;
    // This footprint is wholly cached at this speed, and twice it is not.
    levels.emplace_back().set_mebibytes(footprint * 1.75 / kMebibyte);
    levels.back().set_gigabytes_per_second(ThreeDigits(bandwidth));
  }
  profile.mutable_memory()->set_gigabytes_per_second(levels[0].gigabytes_per_second());
  profile.mutable_caches()->Assign(levels.rbegin(), levels.rend() - 1);
}

}  // namespace

StatusOr<MachineSurvey> MachineSurveyor::Survey(int cores) {
  MachineSurvey survey;
  for (double footprint = kLargestFootprint; footprint > kMebibyte / 4; footprint /= 2) {
    const int count = static_cast<int>(std::clamp(kLargestFootprint / 2 / footprint, 1.0, 32.0));
    const auto elements = static_cast<int64_t>(footprint / 3 / sizeof(float));
    GN_ASSIGN_OR_RETURN(const StepTiming timing, TimeItem(own_, MakeAdditions(elements, count)));
    survey.bandwidths[footprint] = footprint * count / timing.step_micros / 1e3;
  }
  if (cores == 1) return survey;
  GN_ASSIGN_OR_RETURN(const GrapplerItem probe, MakeSpeedProbe());
  if (!alone_) {
    const ClusterFactory one_thread = [&]() -> StatusOr<std::unique_ptr<Cluster>> {
      GN_ASSIGN_OR_RETURN(std::unique_ptr<Cluster> cluster, calibrated_());
      cluster->SetNumIntraOpThreads(1);
      return cluster;
    };
    GN_ASSIGN_OR_RETURN(alone_, StartCluster(one_thread, probe, PassSettings()));
  }
  GN_ASSIGN_OR_RETURN(const StepTiming together, TimeItem(calibrated_, probe));
  GN_ASSIGN_OR_RETURN(const StepTiming alone, TimeStep(*alone_));
  survey.micros_together = together.step_micros;
  survey.micros_alone = alone.step_micros;
  return survey;
}

void SetMachineFigures(const std::vector<MachineSurvey>& surveys, proto::DeviceProfile& profile) {
  MachineSurvey best = surveys[0];
  for (const MachineSurvey& survey : surveys) {
    for (const auto& [footprint, bandwidth] : survey.bandwidths)
      best.bandwidths[footprint] = std::max(best.bandwidths[footprint], bandwidth);
    best.micros_together = std::min(best.micros_together, survey.micros_together);
    best.micros_alone = std::min(best.micros_alone, survey.micros_alone);
  }
  SetMemoryLevels(best, profile);
  if (profile.cores() == 1) return;
  const double gain = (best.micros_alone / best.micros_together - 1) / (profile.cores() - 1);
  profile.set_parallel_efficiency(ThreeDigits(std::clamp(gain, 0.01, 1.0)));
}

}  // namespace grapnel
