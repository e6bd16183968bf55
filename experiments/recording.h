// All that a few steps give: their outputs, and the variables that they write.
#pragma once

#include "experiments/compare.h"
#include "experiments/experiment.h"
#include "experiments/step_state.h"

namespace grapnel {

struct Recording {
  int steps() const { return static_cast<int>(outputs.size()); }

  std::vector<std::string> fetches;
  std::vector<std::vector<Tensor>> outputs;  // By step.
  // By name: the value before the first step, and after each.
  std::map<std::string, std::vector<Tensor>> variables;
  bool lacks_variables = false;  // The step writes some, which the cluster cannot read.
  Status failure;                // Of the step after the last.
};

// Runs one graph on one set of feeds after another, each time from its initial state.
class Recorder {
 public:
  // `factory` must outlive it.
  static StatusOr<Recorder> Create(const ClusterFactory& factory, GrapplerItem item,
                                   PassSettings passes = {});

  // Enough to show what a step leaves for the next.
  int steps_needed() const;
  // Ends early where a step fails. Only an interrupt is an error.
  StatusOr<Recording> Record(const Feeds& feeds, int steps);

  // Feeds of other shapes get a fresh cluster, and so a plan of their own, unless plans are kept.
  void KeepPlans(bool keeps) { keeps_plans_ = keeps; }

  const ClusterFactory& factory() const { return *factory_; }
  const GrapplerItem& item() const { return item_; }
  const PassSettings& passes() const { return passes_; }
  // What the passes did for the last recording.
  const OptimizeReport& report() const { return report_; }

 private:
  Recorder(const ClusterFactory& factory, GrapplerItem item, PassSettings passes)
      : factory_(&factory), item_(std::move(item)), passes_(std::move(passes)) {}

  Status Prepare(const Feeds& feeds);
  Status Run(const Feeds& feeds, int steps, Recording& recording);
  Status ReadVariables(Recording& recording);

  const ClusterFactory* factory_;
  GrapplerItem item_;
  PassSettings passes_;
  StepState state_;
  VariableReader reader_;
  OptimizeReport report_;
  std::unique_ptr<Cluster> cluster_;  // Kept where a fresh one would do the same.
  bool keeps_plans_ = false;
  bool has_met_other_shapes_ = false;
};

// What two recordings hold of the same things, in the order of their steps.
struct Pairing {
  std::vector<std::pair<Observation, Observation>> pairs;
  std::string difference;  // What only one of them holds.
};

// Outputs pair by position. Variables pair by name and, of the rest, by shape.
Pairing PairUp(const Recording& expected, const Recording& actual);

}  // namespace grapnel
