#pragma once

#include <memory>
#include <optional>

#include "clusters/cluster.h"
#include "clusters/item_setup.h"
#include "clusters/tensorflow/options.h"

namespace grapnel {

class ConcurrentSteps;
class TensorFlowWorker;
class TensorFlowWorkers;
class WorkerModel;
struct WorkerSettings;

// Runs graphs in sessions of the user's own TensorFlow, on the CPU, in a child process. Steps are
// timed there. The cluster's passes are grapnel's, and give TensorFlow the graph that `optimize`
// would write; it starts with none. After a timeout, an interrupt or a crash, the next Prepare
// starts a new process and a fresh session.
class TensorFlowCluster : public Cluster {
 public:
  // `graph_options` are TensorFlow's own, as a config's are, with `options` laid over them.
  // Clusters that are given the same `workers` share processes.
  explicit TensorFlowCluster(double timeout_seconds, TensorFlowOptions options = {},
                             proto::GraphOptions graph_options = {},
                             std::shared_ptr<TensorFlowWorkers> workers = nullptr);
  ~TensorFlowCluster() override;

  std::string type() const override { return "tensorflow"; }
  RuntimeInfo runtime() const override;
  Status Provision() override;
  Status Initialize(const GrapplerItem& item) override;
  Status Prepare(const Module& graph, const Feeds& feeds,
                 const std::vector<std::string>& fetches) override;
  Status Refeed(const Module& graph, const Feeds& feeds,
                const std::vector<std::string>& fetches) override;
  StatusOr<StepFunction> ShareStep(int callers) override;
  StatusOr<StepResult> Step(proto::RunMetadata* metadata) override;
  StatusOr<std::vector<double>> TimeSteps(int count) override;
  StatusOr<StepResult> TraceStep(RunProfile& profile) override;
  StatusOr<std::vector<Tensor>> Fetch(const std::vector<std::string>& tensors) override;
  Status Shutdown() override;

  // The process that runs its steps, which is started if need be.
  StatusOr<std::shared_ptr<TensorFlowWorker>> Worker() const;
  // What ShareStep runs on, for a caller that would spare its requests the way to that process.
  virtual StatusOr<std::shared_ptr<ConcurrentSteps>> StartConcurrentSteps();

 protected:
  const TensorFlowOptions& options() const { return options_; }
  // With what Initialize took.
  GrapplerItem ItemOf(const Module& graph, const Feeds& feeds,
                      const std::vector<std::string>& fetches) const;
  // The one with the prepared step.
  virtual StatusOr<WorkerModel*> PreparedModel() const;

 private:
  struct Loaded;

  StatusOr<proto::ConfigProto> ConfigOfTensorFlow() const;
  StatusOr<std::unique_ptr<Loaded>> Load(GrapplerItem item, const PassSettings& passes,
                                         std::shared_ptr<TensorFlowWorker> worker);
  Status RunSetup(const GrapplerItem& item, WorkerModel& session) const;

  const TensorFlowOptions options_;
  const proto::GraphOptions graph_options_;
  std::shared_ptr<TensorFlowWorkers> workers_;
  std::string version_;
  ItemSetup setup_;
  std::vector<std::string> keep_;
  std::vector<std::string> keep_feedable_;
  bool keep_functions_ = false;
  std::unique_ptr<Loaded> loaded_;
};

}  // namespace grapnel
