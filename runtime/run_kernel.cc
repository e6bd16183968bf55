#include "runtime/run_kernel.h"

namespace grapnel {

Status FinishKernel(const Status& computed, KernelScope& scope, KernelContext& context) {
  const size_t outputs = context.num_outputs();
  const Status closed = scope.Close({outputs > 0 ? &context.output(0) : nullptr, outputs});
  GN_RETURN_IF_ERROR(computed);
  GN_RETURN_IF_ERROR(closed);
  for (int i = 0; i < context.num_outputs(); ++i) {
    if (!context.output(i).valid()) return Internal("the kernel did not set output ", int{i});
  }
  return OkStatus();
}

Status FinishThrowingKernel(KernelScope& scope, KernelContext& context) {
  const Status error = CatchOutOfMemory([]() -> Status {
    try {
      throw;
    } catch (const KernelStopped& stopped) {
      return stopped.status;
    }
  });
  return FinishKernel(error, scope, context);
}

}  // namespace grapnel
