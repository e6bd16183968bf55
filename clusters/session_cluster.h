// What the clusters that run graphs for real have in common.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "clusters/cluster.h"
#include "clusters/item_setup.h"

namespace grapnel {

class Session;

// Gives each graph a Session. A subclass finds the devices, and opens the session.
class SessionCluster : public Cluster {
 public:
  ~SessionCluster() override;

  Status Initialize(const GrapplerItem& item) override;
  Status Prepare(const Module& graph, const Feeds& feeds,
                 const std::vector<std::string>& fetches) override;
  Status Refeed(const Module& graph, const Feeds& feeds,
                const std::vector<std::string>& fetches) override;
  StatusOr<StepFunction> ShareStep(int callers) override;
  StatusOr<StepResult> Step(proto::RunMetadata* metadata) override;
  StatusOr<StepResult> TraceStep(RunProfile& profile) override;
  StatusOr<std::vector<Tensor>> Fetch(const std::vector<std::string>& tensors) override;
  Status Shutdown() override;

 protected:
  explicit SessionCluster(double timeout_seconds);

  // It may replace the init ops with others that have the same effect in its session.
  virtual StatusOr<std::unique_ptr<Session>> OpenSession(const Module& graph,
                                                         std::vector<InitStep>& init) const = 0;
  // Of the prepared graph, or null.
  Session* session() const;
  // The next Prepare starts a fresh session.
  void Unload();

 private:
  struct Loaded;

  StatusOr<std::unique_ptr<Loaded>> Load(const Module& graph) const;
  Status PrepareStep(const Feeds& feeds, const std::vector<std::string>& fetches);
  // Traces the step unless `profile` is null.
  StatusOr<StepResult> RunStep(RunProfile* profile);
  // Gives the error's cause, and drops a session that cannot go on.
  Status HandleFailure(const Status& error);

  ItemSetup setup_;
  std::unique_ptr<Loaded> loaded_;
};

}  // namespace grapnel
