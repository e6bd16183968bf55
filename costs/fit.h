// Fits a device profile's kernel models to measured times.
#pragma once

#include <vector>

#include "costs/op_cost.h"

namespace grapnel {

struct KernelSample {
  KernelCall call;
  double micros = 0;
  CostOptions options;
};

// As a profile states its figures.
double ThreeDigits(double value);

// Adjusts the terms that are not 0 in each of the profile's `kernels`, to the samples that it
// matches. Terms that the samples say little about stay near their starting values. Where the
// profile's rates are true peaks, `within_peaks` keeps every efficiency at or below 1, so that the
// terms carry over to a device with other rates.
void FitTerms(absl::Span<const KernelSample> samples, proto::DeviceProfile& profile,
              bool within_peaks = false);

// Adds corrections for what the terms leave unexplained, by Gaussian-process regression. Far from
// every sample they vanish.
void FitCorrections(absl::Span<const KernelSample> samples, proto::DeviceProfile& profile);

// |predicted / measured - 1| for each sample.
std::vector<double> RelativeErrors(absl::Span<const KernelSample> samples,
                                   const proto::DeviceProfile& profile);

}  // namespace grapnel
