// Shows `new` and `delete` to the current KernelScope. The linker's --wrap (see BUILD) sends the
// program's own calls here. Unlike replacing the operators, that leaves the allocator, and the rest
// of a process that loads grapnel as a library, as they are.
#include <cstddef>
#include <new>

#include "base/kernel_scope.h"

namespace grapnel {

void* RealNew(size_t bytes) asm("__real__Znwm");
void* RealNewArray(size_t bytes) asm("__real__Znam");
void RealDelete(void* data, size_t bytes) noexcept asm("__real__ZdlPvm");

void* CountedNew(size_t bytes) asm("__wrap__Znwm");
void* CountedNewArray(size_t bytes) asm("__wrap__Znam");
void CountedDelete(void* data, size_t bytes) noexcept asm("__wrap__ZdlPvm");

void* CountedNew(size_t bytes) {
  if (KernelScope* scope = KernelScope::Current()) scope->Acquire(bytes);
  return RealNew(bytes);
}

// `delete[]` is not told the size, so an array must fit but is not counted.
void* CountedNewArray(size_t bytes) {
  if (KernelScope* scope = KernelScope::Current()) {
    scope->Acquire(bytes);
    scope->Release(bytes);
  }
  return RealNewArray(bytes);
}

void CountedDelete(void* data, size_t bytes) noexcept {
  if (KernelScope* scope = KernelScope::Current()) scope->Release(bytes);
  RealDelete(data, bytes);
}

}  // namespace grapnel
