#pragma once

#include <functional>
#include <vector>

#include "base/cancellation.h"
#include "base/tensor.h"

namespace grapnel {

// Runs an item's step on a value for each of its feeds, and gives one for each of its fetches.
// Thread-safe.
using StepFunction =
    std::function<Status(absl::Span<const Tensor> feeds, std::vector<Tensor>& outputs,
                         const Cancellation& cancellation)>;

}  // namespace grapnel
