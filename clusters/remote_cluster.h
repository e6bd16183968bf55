#pragma once

#include <memory>

#include "clusters/cluster.h"
#include "clusters/item_setup.h"
#include "session/session_options.h"

namespace grapnel {

// Runs graphs on a grapnel server or a TensorFlow cluster, each in a session with isolated state.
// The passes travel in the config, so it is the target that rewrites. A step's time includes the
// round trip, and its cost graph covers every task and the transfers between them.
class RemoteCluster final : public Cluster {
 public:
  // `target` is "grpc://HOST:PORT". The timeout also bounds each wait for the target or its tasks.
  RemoteCluster(double timeout_seconds, std::string target, TlsFiles tls = {});
  ~RemoteCluster() override;

  std::string type() const override { return "remote"; }
  Status Provision() override;
  Status Initialize(const GrapplerItem& item) override;
  Status Prepare(const Module& graph, const Feeds& feeds,
                 const std::vector<std::string>& fetches) override;
  StatusOr<StepResult> Step(proto::RunMetadata* metadata) override;
  StatusOr<std::vector<Tensor>> Fetch(const std::vector<std::string>& tensors) override;
  Status Shutdown() override;

 private:
  struct Loaded;

  StatusOr<SessionOptions> OptionsOfSession() const;
  StatusOr<std::unique_ptr<Loaded>> Load(const Module& graph, const SessionOptions& options) const;

  const std::string target_;
  const TlsFiles tls_;
  ItemSetup setup_;
  std::unique_ptr<Loaded> loaded_;
};

}  // namespace grapnel
