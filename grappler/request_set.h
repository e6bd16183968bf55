#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"

namespace grapnel {

// The user's requests to one step. They may stay on disk, and are read quickest in order.
// Thread-safe.
class RequestSet {
 public:
  virtual ~RequestSet() = default;

  virtual int64_t size() const = 0;  // At least 1.
  // A value for each of the item's feeds, in their order. An error names the request.
  virtual StatusOr<std::vector<Tensor>> Values(int64_t index) const = 0;
  // "requests.tfrecord, record 17".
  virtual std::string Name(int64_t index) const = 0;
};

}  // namespace grapnel
