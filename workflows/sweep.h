// What the sweeps of `measure` and `simulate` share.
#pragma once

#include <functional>
#include <vector>

#include "workflows/setup.h"

namespace grapnel::workflows {

template <typename T>
std::vector<T> OrOnly(const std::vector<T>& values, const T& only) {
  return values.empty() ? std::vector{only} : values;
}

// Builds the step at each batch size and, within that, each length. An empty list stands for the
// scenario's one value. Refuses a list of several that the inputs do not follow.
Status SweepSizes(Setup setup, const std::vector<int64_t>& batches,
                  const std::vector<int64_t>& lengths,
                  const std::function<Status(const BuiltItem&)>& visit);

}  // namespace grapnel::workflows
