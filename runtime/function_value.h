// A function as a value that a kernel can keep, and call later in the same plan.
#pragma once

#include <vector>

#include "runtime/kernel.h"

namespace grapnel {

class FunctionValue : public Object {
 public:
  absl::string_view kind() const override { return "a function"; }
  // `caller` is the kernel that is running now. Checks the arguments' number and types.
  virtual StatusOr<std::vector<Tensor>> Call(const KernelContext& caller,
                                             std::vector<Tensor> arguments) const = 0;
};

}  // namespace grapnel
