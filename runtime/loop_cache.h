// What kernels derive from operands that stay the same while a loop runs, such as packed variables.
#pragma once

#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "base/tensor.h"
#include "runtime/weight_cache.h"

namespace grapnel {

// Lives for one run of a loop, on its thread. It holds each operand, which therefore cannot change,
// and lets go before whatever follows the loop updates that in place.
class LoopCache {
 public:
  using Packer = absl::FunctionRef<StatusOr<std::unique_ptr<PackedWeight>>()>;

  LoopCache();
  LoopCache(const LoopCache&) = delete;
  ~LoopCache();

  // Of the innermost loop that this thread runs, or null.
  static LoopCache* Current();

  // Calls `pack` when `reader` brings the same operand for the second time, and gives the result
  // from then on. Null before that, for ever once it brings another, and where memory is short.
  const PackedWeight* Get(const void* reader, const Tensor& operand, Packer pack);

 private:
  struct Entry {
    Tensor operand;  // Invalid once there is nothing to gain.
    std::unique_ptr<PackedWeight> packed;
  };

  LoopCache* const outer_;
  absl::flat_hash_map<const void*, Entry> entries_;
  int64_t held_bytes_ = 0;
};

}  // namespace grapnel
