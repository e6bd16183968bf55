#pragma once

#include <memory>

#include "graph/module.h"
#include "runtime/kernel.h"

namespace grapnel {

// A kernel whose output is a FunctionValue that runs `call`, the plan's kernel for `function`.
std::unique_ptr<Kernel> MakeFunctionValueKernel(const Function& function,
                                                std::unique_ptr<Kernel> call);

}  // namespace grapnel
