#include "runtime/function_value_kernel.h"

#include <algorithm>

#include "runtime/device_buffer.h"
#include "runtime/executor.h"
#include "runtime/function_value.h"

namespace grapnel {
namespace {

struct Callee {
  std::string name;
  std::vector<DType> argument_types;
  size_t result_count;
  std::unique_ptr<Kernel> call;
};

// A variable may carry a dataset into another step, whose plan numbers its functions otherwise.
class PlanFunction final : public FunctionValue {
 public:
  PlanFunction(std::weak_ptr<const Callee> callee, const void* plan)
      : callee_(std::move(callee)), plan_(plan) {}

  StatusOr<std::vector<Tensor>> Call(const KernelContext& caller,
                                     std::vector<Tensor> arguments) const override {
    const std::shared_ptr<const Callee> callee = callee_.lock();
    if (!callee || caller.step().functions->plan() != plan_) {
      return Unimplemented("no kernel calls a function of a dataset that another step has made");
    }
    GN_REQUIRE(std::ranges::equal(arguments, callee->argument_types, {}, &Tensor::dtype),
               "function '", callee->name, "' takes other arguments than it is given");
    std::vector<Tensor*> inputs;
    for (Tensor& argument : arguments) inputs.push_back(&argument);
    std::vector<Tensor> results(callee->result_count);
    KernelContext context(caller.node(), caller.step(), inputs, ~uint64_t{0},
                          absl::MakeSpan(results));
    GN_RETURN_IF_ERROR(callee->call->Compute(context));
    // The function's ops may run on a GPU, but the kernels that call it read on the host.
    for (Tensor& result : results) {
      if (const DeviceBuffer* buffer = DeviceBuffer::Of(result)) {
        GN_ASSIGN_OR_RETURN(result, buffer->ToHost(result));
      }
    }
    return results;
  }

 private:
  const std::weak_ptr<const Callee> callee_;  // It goes with the plan.
  const void* const plan_;
};

class FunctionValueKernel final : public Kernel {
 public:
  explicit FunctionValueKernel(Callee callee)
      : callee_(std::make_shared<const Callee>(std::move(callee))) {}

  Status Compute(KernelContext& context) const override {
    context.output(0) = Tensor::OfObject(
        DType::kVariant, std::make_shared<PlanFunction>(callee_, context.step().functions->plan()));
    return OkStatus();
  }

 private:
  const std::shared_ptr<const Callee> callee_;
};

}  // namespace

std::unique_ptr<Kernel> MakeFunctionValueKernel(const Function& function,
                                                std::unique_ptr<Kernel> call) {
  std::vector<DType> types;
  for (const NodeId id : function.arguments) types.push_back(function.body.dtype({id}));
  return std::make_unique<FunctionValueKernel>(
      Callee{function.name, std::move(types), function.results.size(), std::move(call)});
}

}  // namespace grapnel
