// From a scenario to the item, passes and clusters that a workflow works with.
#pragma once

#include "costs/cost_graph.h"
#include "costs/machine.h"
#include "experiments/ab.h"
#include "experiments/measure.h"
#include "grappler/request_item.h"
#include "proto/config.pb.h"
#include "workflows/run_config.h"
#include "workflows/scenario.h"

namespace grapnel {

class VirtualCluster;

namespace workflows {

// As `StepOptions::data`, it turns a model's warm-up requests off.
inline constexpr const char* kNoData = "none";

struct Subject {
  Model model;
  BuiltItem built;
  RequestOrigin origin;
};

// A scenario whose config has been read and whose run config has been applied. While it or a copy
// lives, this thread works within the scenario's `max_memory`.
class Setup {
 public:
  static StatusOr<Setup> Create(Scenario scenario, const SweptOptions& swept = {});

  const Scenario& scenario() const { return scenario_; }
  // For a copy that varies the step or the cluster.
  Scenario& scenario() { return scenario_; }
  const proto::ConfigProto& config() const { return config_; }
  bool is_simulated() const { return scenario_.cluster.simulate; }
  bool is_in_tensorflow() const { return scenario_.cluster.runtime == Runtime::kTensorFlow; }
  // 0 is none.
  double timeout_seconds() const;

  // `generate_values` is as in ItemRequest.
  StatusOr<Subject> Load(const ModelSource& source, bool generate_values = true) const;
  StatusOr<Subject> Load() const { return Load(scenario_.model); }

  // The config's passes with `spec`, or the scenario's, laid over them. In TensorFlow the config is
  // TensorFlow's own, so they are laid over the default ones.
  StatusOr<PassSettings> Passes(const std::optional<std::string>& spec) const;
  StatusOr<PassSettings> Passes() const { return Passes(scenario_.passes.spec); }
  // Those that a cluster starts with. TensorFlow runs the model as given, unless passes are asked
  // for.
  StatusOr<PassSettings> PassesToRun() const;

  // The caller's own, or else a new one. Every cluster from here is provisioned.
  StatusOr<std::shared_ptr<Cluster>> GetCluster() const;
  StatusOr<std::unique_ptr<Cluster>> NewCluster() const;
  StatusOr<std::unique_ptr<VirtualCluster>> NewVirtualCluster() const;
  // Makes clusters that do not trace. This must outlive it.
  ClusterFactory ComparisonFactory() const;
  // The same without Grappler, which computes some models wrongly. Empty where none runs, or it
  // cannot be turned off.
  ClusterFactory ReferenceFactory() const;
  // Of the clusters from here.
  StatusOr<RuntimeInfo> DescribeRuntime() const;
  // Gives a cluster the config, and then the other options.
  Status Configure(Cluster& cluster) const;

  // A new cluster warms up as it prepares a step. This does so for the caller's own.
  Status WarmUpExisting(const GrapplerItem& item, int usual_steps) const;
  // On a cluster from here. `seconds` is as in MeasureOptions.
  StatusOr<Measurement> MeasureStep(Cluster& cluster, const GrapplerItem& item,
                                    double seconds = MeasureOptions().seconds) const;
  AbOptions AbOptionsWith(double tolerance, std::optional<double> budget_seconds) const;

 private:
  struct MemoryScope;

  Setup() = default;
  StatusOr<std::unique_ptr<Cluster>> NewLocalCluster() const;
  StatusOr<std::unique_ptr<Cluster>> NewRemoteCluster() const;
  StatusOr<std::unique_ptr<Cluster>> NewTensorFlowCluster() const;

  Scenario scenario_;
  proto::ConfigProto config_;
  Assumptions assumptions_;
  std::shared_ptr<const MemoryScope> memory_;
};

// A Keras file is read by the scenario's TensorFlow.
StatusOr<Model> ModelOf(const ModelSource& source, const Scenario& scenario = {});
StatusOr<proto::ConfigProto> ConfigOf(const RuntimeOptions& runtime);
// Merges saved cost graphs.
StatusOr<MeasuredCosts> ReadCosts(const std::vector<std::string>& paths);
// What a device names for a simulation; "cpu" and "gpu" stand for usual ones from the catalog.
StatusOr<Machine> MachineOf(const std::string& device);
// Says which graph TensorFlow runs, since that is not the one that grapnel's runtime would.
void NoteWhatRuns(const Cluster& cluster, Assumptions& assumptions);
// For what takes one request only: the item is fed that of the median size, and says so.
Status KeepMiddlingRequest(BuiltItem& built);
// The first dimension of the first input that has one.
int64_t BatchOf(const GrapplerItem& item);

}  // namespace workflows
}  // namespace grapnel
