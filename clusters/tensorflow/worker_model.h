#pragma once

#include <memory>

#include "clusters/cluster.h"
#include "clusters/tensorflow/concurrent_steps.h"

namespace grapnel {

// A model that a worker holds for as long as this lives, with one prepared step.
class WorkerModel {
 public:
  // `request` is worker.py's "open" or "load". `timeout_seconds` is for a step.
  static StatusOr<std::unique_ptr<WorkerModel>> Open(std::shared_ptr<TensorFlowWorker> worker,
                                                     const WorkerMessage& request,
                                                     double timeout_seconds, double load_seconds);
  ~WorkerModel();

  bool is_alive() const { return worker_->is_alive(); }
  const WorkerSettings& settings() const { return worker_->settings(); }

  // Names are "x:0" and "^x" in a session, and the signature's keys in a loaded model. A step that
  // is new has the warm-up steps.
  Status Prepare(const Feeds& feeds, const std::vector<std::string>& fetches, int warmup_steps);
  StatusOr<StepResult> Step();
  StatusOr<std::vector<double>> TimeSteps(int count);
  StatusOr<std::shared_ptr<ConcurrentSteps>> Share(ConcurrentSteps::InputsOf inputs_of);

  // The rest is for a session.
  StatusOr<StepResult> TraceStep(RunProfile& profile);
  StatusOr<std::vector<Tensor>> Run(const Feeds& feeds, const std::vector<std::string>& fetches,
                                    double timeout_seconds);
  Status Extend(std::string graph_def, const std::string& scope);
  // Runs `enqueue` over and over, and `close`, unless empty, when its input is used up.
  Status FillQueue(const std::string& enqueue, const std::string& close);

 private:
  WorkerModel(std::shared_ptr<TensorFlowWorker> worker, int64_t id, double timeout_seconds)
      : worker_(std::move(worker)), id_(id), timeout_seconds_(timeout_seconds) {}

  WorkerMessage Request(const char* method) const;
  StatusOr<WorkerMessage> Request(const char* method, const Feeds& feeds,
                                  const std::vector<std::string>& fetches) const;
  StatusOr<WorkerMessage> RunSteps(const WorkerMessage& request, double extra_seconds = 0);
  StatusOr<StepResult> TakeResult(WorkerMessage& reply) const;

  const std::shared_ptr<TensorFlowWorker> worker_;
  const int64_t id_;
  const double timeout_seconds_;
  size_t fetch_count_ = 0;
  bool is_prepared_ = false;
  bool is_warm_ = false;
};

}  // namespace grapnel
