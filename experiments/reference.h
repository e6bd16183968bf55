// What a graph gives on some inputs, and whether another gives the same but for rounding.
#pragma once

#include "experiments/recording.h"

namespace grapnel {

// Cancellation leaves an element small beside its error, and so does a wrong result beside a large
// one. Where the values cannot tell the two apart, the graph runs again with its numbers nudged.
class Reference {
 public:
  // `recorder` must outlive it.
  static StatusOr<Reference> Record(Recorder& recorder, Feeds feeds, int steps);

  // An error where not even the first step ran.
  Status status() const { return recording_.steps() > 0 ? OkStatus() : recording_.failure; }
  const Recording& recording() const { return recording_; }

  // Runs `other` for as many steps. Its failure is a difference.
  StatusOr<Comparison> Judge(Recorder& other, const Feeds& feeds, double tolerance);
  StatusOr<Comparison> Judge(const Recording& actual, double tolerance);
  // How a second run of the graph itself compares.
  StatusOr<Comparison> Repeat(double tolerance);

 private:
  Reference(Recorder& recorder, Feeds feeds) : recorder_(&recorder), feeds_(std::move(feeds)) {}

  StatusOr<Comparison> CompareWith(const Recording& actual, double tolerance) const;
  Status AddNudgedRun();

  Recorder* recorder_;
  Feeds feeds_;
  Recording recording_;
  int nudged_runs_ = 0;
  std::map<std::pair<std::string, int>, Sensitivity> sensitivities_;  // By name and step.
};

}  // namespace grapnel
