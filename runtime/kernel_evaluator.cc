#include "runtime/kernel_evaluator.h"

#include "base/denormals.h"
#include "runtime/run_kernel.h"

namespace grapnel {

StatusOr<std::vector<Tensor>> KernelEvaluator::Evaluate(const Node& node,
                                                        absl::Span<const Tensor> inputs) const {
  // One node must not hold up a pass, whatever its inputs ask for.
  constexpr double kTimeoutSeconds = 10;
  std::vector<Tensor> values(inputs.begin(), inputs.end());
  std::vector<Tensor*> pointers;
  std::vector<DType> types;
  for (Tensor& value : values) {
    pointers.push_back(&value);
    types.push_back(value.dtype());
  }
  const FlushDenormals flush;  // As in a step, so that folding changes no result.
  ResourceManager resources;
  const Cancellation cancellation(kTimeoutSeconds);
  GN_RETURN_IF_ERROR(cancellation.Check());
  const StepEnvironment step{
      .pool = &pool_, .allocator = &HeapAllocator(), .cancellation = &cancellation};
  std::vector<Tensor> outputs(node.outputs.size());
  KernelContext context(node, step, pointers, 0, absl::MakeSpan(outputs));
  GN_RETURN_IF_ERROR(CatchOutOfMemory([&]() -> Status {
    GN_ASSIGN_OR_RETURN(const std::unique_ptr<Kernel> kernel,
                        kernels_.Create({node, types, {}, pool_, resources}));
    return RunKernel(*kernel, context);
  }));
  return outputs;
}

}  // namespace grapnel
