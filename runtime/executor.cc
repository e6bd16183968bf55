#include "runtime/executor.h"

#include "runtime/device_buffer.h"
#include "runtime/truth.h"

namespace grapnel {

class FunctionRunner::CallKernel final : public Kernel {
 public:
  CallKernel(int program, std::string name) : program_(program), name_(std::move(name)) {}

  Status Compute(KernelContext& context) const override {
    const FunctionRunner& outer = *context.step().functions;
    GN_REQUIRE(outer.depth_ < kMaxDepth, "recursion in function '", name_, "' is more than ",
               kMaxDepth, " calls deep");
    GN_RETURN_IF_ERROR(context.CheckCancelled());
    const KernelScope::Entry outside(nullptr);  // Each of the function's kernels has its own.
    std::vector<Tensor> arguments, results(context.num_outputs());
    for (int i = 0; i < context.num_inputs(); ++i) arguments.push_back(context.TakeInput(i));
    FunctionRunner inner(outer.executors_, outer.depth_ + 1);
    const Status status = outer.executors_[program_]->Run(
        {arguments, absl::MakeSpan(results), *context.step().cancellation, inner});
    if (!status.ok()) return WithoutCallers(status);
    for (int i = 0; i < context.num_outputs(); ++i) {
      GN_REQUIRE(results[i].valid(), "result ", i, " of function '", name_, "' is dead");
      context.output(i) = std::move(results[i]);
    }
    return OkStatus();
  }

 private:
  // Keeps the innermost node of an error, so that its message does not grow with every call.
  static Status WithoutCallers(const Status& status) {
    const size_t innermost = status.message().rfind("): node '");
    if (innermost == absl::string_view::npos) return status;
    return Status(status.code(), status.message().substr(innermost + 3));
  }

  int program_;
  std::string name_;
};

std::unique_ptr<Kernel> FunctionRunner::MakeKernel(int program, std::string function_name) {
  return std::make_unique<CallKernel>(program, std::move(function_name));
}

StatusOr<int> ChooseBranch(Selector selector, const Tensor& choice, int ways) {
  if (const DeviceBuffer* buffer = DeviceBuffer::Of(choice); buffer && choice.rank() == 0) {
    GN_ASSIGN_OR_RETURN(const Tensor on_host, buffer->ToHost(choice));
    return ChooseBranch(selector, on_host, ways);
  }
  if (selector == Selector::kTruth) return TruthOf(choice);
  GN_REQUIRE(choice.rank() == 0, "the choice of branch must be a scalar, not ", choice.ToString());
  if (selector == Selector::kBool) return int{*choice.data<bool>()};
  const int64_t index = choice.IntAt(0);
  return index >= 0 && index < ways ? static_cast<int>(index) : ways - 1;
}

}  // namespace grapnel
