// Steps that run side by side in a worker, each on a thread and a socket of its own there.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "clusters/tensorflow/worker.h"

namespace grapnel {

// Thread-safe. It lasts until its model is prepared again or closed.
class ConcurrentSteps {
 public:
  // Gives what the model is fed for a caller's feeds, or refuses them. Thread-safe.
  using InputsOf = std::function<StatusOr<std::vector<Tensor>>(absl::Span<const Tensor> feeds)>;

  // Of the prepared step of the worker's model `model_id`.
  ConcurrentSteps(std::shared_ptr<TensorFlowWorker> worker, int64_t model_id, size_t fetch_count,
                  InputsOf inputs_of, double timeout_seconds);
  ~ConcurrentSteps();

  // Starts the threads for so many callers now, rather than when they first call.
  Status Reserve(int callers);
  // Stores these in the worker, before the first Run. A Run on one of these very vectors, which
  // must outlive this, then moves no tensor between the processes, and gives invalid outputs.
  Status Keep(const std::vector<std::vector<Tensor>>& requests);
  // As a StepFunction. A step that is cancelled runs on in the worker.
  Status Run(absl::Span<const Tensor> feeds, std::vector<Tensor>& outputs,
             const Cancellation& cancellation);
  // The least that the way to the worker and back has added to a step. 0 before the first.
  double least_overhead_micros() const;

 private:
  class Lane;

  StatusOr<std::unique_ptr<Lane>> OpenLane();
  StatusOr<std::unique_ptr<Lane>> TakeLane();

  const std::shared_ptr<TensorFlowWorker> worker_;
  const int64_t model_id_;
  const size_t fetch_count_;
  const InputsOf inputs_of_;
  const double timeout_seconds_;
  std::map<const Tensor*, int64_t> kept_;  // The worker's number for each.

  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Lane>> idle_lanes_;
  int64_t least_overhead_nanos_ = 0;
};

}  // namespace grapnel
