#pragma once

#include <functional>

#include "clusters/tensorflow/tensorflow_cluster.h"
#include "formats/model.h"

namespace grapnel {

class TemporaryFolder;

// A SavedModel's folder, to be loaded in place of the model that it was made from.
struct StoredModel {
  std::string path;
  OptimizeReport report;
  std::shared_ptr<const TemporaryFolder> owner;  // Null for the user's own files.
};

// Runs one signature of one SavedModel as tf.saved_model.load gives it. That loader takes files, so
// of the graph that is prepared only the feeds and fetches count, and they must be the signature's.
// It has no trace either: traced steps run in a session.
class SavedModelCluster final : public TensorFlowCluster {
 public:
  struct Source {
    std::shared_ptr<const Model> model;
    std::string signature;  // Empty for the usual one.
    // Gives the model as these passes leave it. With `seeds`, random ops must draw alike in each.
    std::function<StatusOr<StoredModel>(const PassSettings& passes, bool seeds)> store;
  };

  // The rest is as for TensorFlowCluster.
  SavedModelCluster(Source source, double timeout_seconds, TensorFlowOptions options = {},
                    proto::GraphOptions graph_options = {},
                    std::shared_ptr<TensorFlowWorkers> workers = nullptr);
  ~SavedModelCluster() override;

  Status Prepare(const Module& graph, const Feeds& feeds,
                 const std::vector<std::string>& fetches) override;
  Status Refeed(const Module& graph, const Feeds& feeds,
                const std::vector<std::string>& fetches) override;
  StatusOr<StepResult> TraceStep(RunProfile& profile) override;
  StatusOr<std::vector<Tensor>> Fetch(const std::vector<std::string>& tensors) override;
  Status Shutdown() override;
  StatusOr<std::shared_ptr<ConcurrentSteps>> StartConcurrentSteps() override;

 private:
  struct Loaded;

  StatusOr<WorkerModel*> PreparedModel() const override;
  StatusOr<std::unique_ptr<Loaded>> Load(const GrapplerItem& item, const std::string& signature,
                                         std::shared_ptr<TensorFlowWorker> worker);

  const Source source_;
  std::unique_ptr<Loaded> loaded_;
};

}  // namespace grapnel
