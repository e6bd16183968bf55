#pragma once

#include <memory>

#include "clusters/cluster.h"
#include "clusters/item_setup.h"

namespace grapnel {

class GpuRuntime;

// Runs graphs for real, in this process.
class SingleMachine final : public Cluster {
 public:
  // 0 cores stands for the config's `intra_op_parallelism_threads` or, without that, all of them.
  // Without that many GPUs, Provision is Unavailable and says what is missing.
  SingleMachine(double timeout_seconds, int num_cpu_cores, int num_gpus);
  ~SingleMachine() override;

  std::string type() const override { return "single_machine"; }
  Status Provision() override;
  Status Initialize(const GrapplerItem& item) override;
  Status Prepare(const Module& graph, const Feeds& feeds,
                 const std::vector<std::string>& fetches) override;
  StatusOr<StepResult> Step(proto::RunMetadata* metadata) override;
  StatusOr<std::vector<Tensor>> Fetch(const std::vector<std::string>& tensors) override;
  Status Shutdown() override;

  // Whether GPUs may multiply float32 in TensorFloat-32, as they do at first.
  void AllowTf32(bool allow) { allows_tf32_ = allow; }
  // Null without GPUs. It lasts until the next Prepare.
  GpuRuntime* gpus() const { return gpus_.get(); }

 private:
  struct Loaded;

  int cores() const;
  Status OpenGpus();
  StatusOr<std::unique_ptr<Loaded>> Load(const Module& graph) const;

  const int num_cpu_cores_;
  const int num_gpus_;
  bool allows_tf32_ = true;
  std::shared_ptr<GpuRuntime> gpus_;
  ItemSetup setup_;
  std::unique_ptr<Loaded> loaded_;
};

}  // namespace grapnel
