#include "runtime/plan.h"

#include <algorithm>
#include <optional>

#include "base/denormals.h"
#include "runtime/binding.h"
#include "runtime/executor.h"
#include "runtime/trace_recorder.h"

namespace grapnel {
namespace {

constexpr int64_t kBytesPerOperation = 1024;  // With its node, kernel, instruction and slots.

bool Blocks(const Program& program) {
  return std::ranges::any_of(program.operations, &Operation::blocking);
}

StatusOr<std::unique_ptr<Executor>> MakeExecutor(const Program& program, const PlanOptions& options,
                                                 ThreadPool& pool) {
  if (options.executor == ExecutorKind::kLinear) {
    auto linear = MakeLinearExecutor(program, pool);
    if (linear.ok()) return linear;
    return WithContext(linear.status(), "only the dataflow executor can run this graph");
  }
  if (options.executor == ExecutorKind::kAuto && !Blocks(program) &&
      options.inter_op_threads <= 1) {
    if (auto linear = MakeLinearExecutor(program, pool); linear.ok()) return linear;
  }
  return MakeDataflowExecutor(program, pool, options.inter_op_threads);
}

class CompiledPlan final : public Plan {
 public:
  explicit CompiledPlan(std::unique_ptr<LoweredModule> lowered) : lowered_(std::move(lowered)) {}

  Status Build(const PlanOptions& options, ThreadPool& pool) {
    fetch_names_ = options.fetches;
    if (std::ranges::none_of(lowered_->programs, Blocks)) busy_pool_ = &pool;
    for (const Program& program : lowered_->programs) {
      GN_ASSIGN_OR_RETURN(executors_.emplace_back(), MakeExecutor(program, options, pool));
      code_bytes_ += kBytesPerOperation * std::ssize(program.operations);
    }
    return PrepackWeights(lowered_->programs[0], pool);
  }

  PlanMemory memory() const override {
    PlanMemory memory{.own_bytes = code_bytes_, .packed_bytes = lowered_->weights->bytes()};
    for (const auto& executor : executors_) memory.own_bytes += executor->arena_bytes();
    return memory;
  }

  Status Run(absl::Span<const Tensor> feeds, std::vector<Tensor>& fetches,
             const Cancellation& cancellation, StepTrace* trace) const override {
    GN_RETURN_IF_ERROR(CheckFeeds(feeds));
    GN_RETURN_IF_ERROR(cancellation.Check());
    // Letting go of the last step's results first lets this step use their memory.
    fetches.resize(fetch_names_.size());
    for (Tensor& fetch : fetches) fetch.Reset();
    const Status status = CatchOutOfMemory(
        [&] { return RunStep(feeds, absl::MakeSpan(fetches), cancellation, trace); });
    if (!status.ok()) fetches.clear();
    return status;
  }

 private:
  Status CheckFeeds(absl::Span<const Tensor> feeds) const {
    GN_REQUIRE(feeds.size() == lowered_->feeds.size(), "the step takes ", lowered_->feeds.size(),
               " inputs, but got ", feeds.size());
    for (size_t i = 0; i < feeds.size(); ++i) {
      const auto& [name, dtype, shape] = lowered_->feeds[i];
      GN_REQUIRE(feeds[i].valid() && (dtype == feeds[i].dtype() || dtype == DType::kInvalid) &&
                     shape.Accepts(feeds[i].shape()),
                 "input '", name, "' must be ", dtype, shape.has_rank() ? shape.ToString() : "",
                 ", but is ", feeds[i].ToString());
    }
    return OkStatus();
  }

  Status RunStep(absl::Span<const Tensor> feeds, absl::Span<Tensor> fetches,
                 const Cancellation& cancellation, StepTrace* trace) const {
    [[maybe_unused]] const FlushDenormals flush;
    std::optional<ThreadPool::Caller> caller;
    if (busy_pool_) caller.emplace(*busy_pool_);
    std::optional<TraceRecorder> recorder;
    if (trace) recorder.emplace(lowered_->programs[0]);
    FunctionRunner functions(executors_);
    GN_RETURN_IF_ERROR(executors_[0]->Run(
        {feeds, fetches, cancellation, functions, recorder ? &*recorder : nullptr}));
    for (size_t i = 0; i < fetches.size(); ++i) {
      GN_REQUIRE(fetches[i].valid(), "'", fetch_names_[i],
                 "' has no value: it lies on a branch that was not taken");
    }
    if (trace) *trace = recorder->Finish();
    return OkStatus();
  }

  const std::unique_ptr<LoweredModule> lowered_;
  std::vector<std::unique_ptr<Executor>> executors_;  // By program.
  std::vector<std::string> fetch_names_;
  int64_t code_bytes_ = 0;
  ThreadPool* busy_pool_ = nullptr;  // Null where a step may wait, and so leave its core.
};

}  // namespace

StatusOr<std::unique_ptr<Plan>> MakePlan(std::unique_ptr<LoweredModule> lowered,
                                         const PlanOptions& options, ThreadPool& pool) {
  auto plan = std::make_unique<CompiledPlan>(std::move(lowered));
  GN_RETURN_IF_ERROR(plan->Build(options, pool));
  return plan;
}

StatusOr<std::unique_ptr<Plan>> Plan::Compile(const Module& module, const PlanOptions& options,
                                              const RuntimeEnvironment& environment) {
  std::unique_ptr<Plan> plan;
  GN_RETURN_IF_ERROR(CatchOutOfMemory([&] {
    auto lowered = std::make_unique<LoweredModule>();
    GN_RETURN_IF_ERROR(Lower(module, options, *lowered));
    GN_RETURN_IF_ERROR(BindKernels(*lowered, environment, [&](int, int, const KernelSetup& setup) {
      return environment.kernels.Create(setup);
    }));
    GN_ASSIGN_OR_RETURN(plan, MakePlan(std::move(lowered), options, environment.pool));
    return OkStatus();
  }));
  return plan;
}

}  // namespace grapnel
