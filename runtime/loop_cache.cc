#include "runtime/loop_cache.h"

#include <algorithm>
#include <utility>

namespace grapnel {
namespace {

// Weights beyond the caches come from memory in every iteration, however they are laid out.
constexpr int64_t kMaxBytes = 64 << 20;
constexpr int64_t kShareOfLimit = 32;

thread_local LoopCache* current = nullptr;

}  // namespace

LoopCache::LoopCache() : outer_(std::exchange(current, this)) {}

LoopCache::~LoopCache() { current = outer_; }

LoopCache* LoopCache::Current() { return current; }

const PackedWeight* LoopCache::Get(const void* reader, const Tensor& operand, Packer pack) {
  const auto [found, is_new] = entries_.try_emplace(reader);
  Entry& entry = found->second;
  if (is_new) {
    if (held_bytes_ + operand.byte_size() <= std::min(kMaxBytes, MemoryLimit() / kShareOfLimit)) {
      held_bytes_ += operand.byte_size();
      entry.operand = operand;
    }
    return nullptr;
  }
  if (!entry.operand.valid()) return nullptr;
  if (entry.operand.data() != operand.data() || entry.operand.shape() != operand.shape()) {
    entry = {};
  } else if (!entry.packed) {
    entry.packed = pack().value_or(nullptr);
    if (!entry.packed) entry = {};
  }
  return entry.packed.get();
}

}  // namespace grapnel
