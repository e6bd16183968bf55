// The one way to call a kernel.
#pragma once

#include <new>
#include <stdexcept>

#include "base/kernel_scope.h"
#include "runtime/kernel.h"

namespace grapnel {

// Calls `body`, which returns a Status, and reports running out of memory in the same way.
template <typename Body>
Status CatchOutOfMemory(const Body& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return ResourceExhausted("out of memory, with a limit of ", MemoryLimit(), " (--max-memory)");
  } catch (const std::length_error&) {
    return ResourceExhausted("out of memory: a size is too large");
  }
}

// Runs a kernel within the memory limit and its step's time, and checks that it sets every output.
inline Status RunKernel(const Kernel& kernel, KernelContext& context) {
  KernelScope scope(context.step().cancellation);
  Status computed = CatchOutOfMemory([&]() -> Status {
    try {
      const KernelScope::Entry entry(&scope);
      return kernel.Compute(context);
    } catch (const KernelStopped& stopped) {
      return stopped.status;
    }
  });
  const size_t outputs = context.num_outputs();
  Status closed = scope.Close({outputs ? &context.output(0) : nullptr, outputs});
  if (!computed.ok() || !closed.ok()) [[unlikely]] {
    return computed.ok() ? closed : computed;
  }
  for (int i = 0; i < context.num_outputs(); ++i) {
    if (!context.output(i).valid()) [[unlikely]] {
      return Internal("the kernel did not set output ", int{i});
    }
  }
  return OkStatus();
}

}  // namespace grapnel
