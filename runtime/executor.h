// What the two executors have in common.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/program.h"
#include "runtime/run_kernel.h"

namespace grapnel {

class TraceRecorder;

struct Step {
  absl::Span<const Tensor> feeds;
  absl::Span<Tensor> fetches;  // A dead one is left invalid.
  const Cancellation& cancellation;
  FunctionRunner& functions;
  TraceRecorder* recorder = nullptr;
};

// Runs one program, which must outlive it. Thread-safe.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual Status Run(const Step& step) const = 0;
  // What its arenas hold, between steps too.
  int64_t arena_bytes() const { return arena_bytes_.load(std::memory_order_relaxed); }

 protected:
  std::atomic<int64_t>* arena_counter() const { return &arena_bytes_; }

 private:
  mutable std::atomic<int64_t> arena_bytes_ = 0;
};

// FailedPrecondition where the program's loops cannot run one after another.
StatusOr<std::unique_ptr<Executor>> MakeLinearExecutor(const Program& program, ThreadPool& pool);
std::unique_ptr<Executor> MakeDataflowExecutor(const Program& program, ThreadPool& pool,
                                               int inter_op_threads);

// Calls the functions that recursion keeps from being inlined.
class FunctionRunner {
 public:
  static constexpr int kMaxDepth = 500;

  // A kernel that runs `executors[program]` on its inputs.
  static std::unique_ptr<Kernel> MakeKernel(int program, std::string function_name);

  explicit FunctionRunner(absl::Span<const std::unique_ptr<Executor>> executors, int depth = 0)
      : executors_(executors), depth_(depth) {}

  // The same for every call within one plan.
  const void* plan() const { return executors_.data(); }

 private:
  class CallKernel;

  absl::Span<const std::unique_ptr<Executor>> executors_;
  int depth_;
};

// The output that a Switch with `ways` outputs makes live.
StatusOr<int> ChooseBranch(Selector selector, const Tensor& choice, int ways);

}  // namespace grapnel
