#pragma once

#include "runtime/kernel.h"

namespace grapnel {

// The kernel of a For node. `body` takes the counter and the carried values, and returns the
// latter.
std::unique_ptr<Kernel> MakeForKernel(std::unique_ptr<Kernel> body);

}  // namespace grapnel
