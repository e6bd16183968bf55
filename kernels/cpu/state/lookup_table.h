// A hash table from tensors of one shape to tensors of another.
#pragma once

#include <atomic>
#include <shared_mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/memory_charge.h"
#include "base/tensor.h"
#include "base/thread_pool.h"
#include "kernels/cpu/array/key_hash.h"

namespace grapnel {

// Thread-safe. Keys and values come in batches: tensors whose shapes end in those of one entry.
class LookupTable final : public Object {
 public:
  struct Spec {
    DType key_type;
    DType value_type;
    Shape key_shape;
    Shape value_shape;
    bool is_mutable = false;
    // The keys that mark a free or deleted bucket of a dense table, which no entry may have.
    std::vector<Tensor> reserved_keys;
  };

  explicit LookupTable(Spec spec);

  absl::string_view kind() const override { return "a lookup table"; }
  int64_t memory_bytes() const override { return bytes_.load(std::memory_order_relaxed); }
  const Spec& spec() const { return spec_; }
  int64_t size() const;

  // `fallback` is one value, or one for each key.
  StatusOr<Tensor> Find(const Tensor& keys, const Tensor& fallback, Allocator& allocator,
                        ThreadPool& pool) const;
  Status Insert(const Tensor& keys, const Tensor& values);
  Status Remove(const Tensor& keys);
  // Replaces the contents. An immutable table keeps those that it was first given.
  Status Import(const Tensor& keys, const Tensor& values);
  // In an order that depends on the keys alone.
  Status Export(Tensor& keys, Tensor& values) const;

 private:
  // Keys and values are held as bytes, so that one map serves every type.
  using Entries = absl::flat_hash_map<std::string, std::string, KeyHash, KeyEqual>;

  // The shape of the values of these keys.
  StatusOr<Shape> ValuesShape(const Tensor& keys) const;
  Status CheckValues(const Tensor& keys, const Tensor& values) const;
  Status CheckMutable() const;
  StatusOr<std::string> KeyAt(const Tensor& keys, int64_t entry) const;
  // These are called under the lock.
  void FindRange(const Tensor& keys, const Tensor& fallback, int64_t begin, int64_t end,
                 Tensor& values) const;
  Status Store(std::string key, std::string value);
  Status CountMemory();

  const Spec spec_;
  const int64_t key_size_;
  const int64_t value_size_;
  std::vector<std::string> reserved_;

  mutable std::shared_mutex mutex_;
  Entries entries_;
  bool is_initialized_ = false;
  int64_t outside_bytes_ = 0;  // What long keys and values hold outside the map's slots.
  std::atomic<int64_t> bytes_ = 0;
  MemoryCharge charge_;
};

}  // namespace grapnel
