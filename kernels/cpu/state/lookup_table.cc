#include "kernels/cpu/state/lookup_table.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/kernel_scope.h"
#include "formats/wire.h"
#include "kernels/cpu/array/array_support.h"

namespace grapnel {
namespace {

// The entries of a large table are seldom in the cache, so each is asked for this many keys early.
constexpr int64_t kAhead = 16;

absl::string_view BytesAt(const Tensor& batch, int64_t entry, int64_t width) {
  return absl::string_view(batch.data() + entry * width, width);
}

// The bytes of the `size` elements of one entry. Each string but the last has its length in front.
std::string Encode(const Tensor& batch, int64_t entry, int64_t size) {
  const int64_t length = size * SizeOf(batch.dtype());
  if (batch.dtype() != DType::kString) return std::string(batch.data() + entry * length, length);
  std::string bytes;
  for (int64_t i = 0; i < size; ++i) {
    const std::string& text = batch.data<std::string>()[entry * size + i];
    if (i + 1 < size) wire::AppendVarint(bytes, text.size());
    bytes += text;
  }
  return bytes;
}

void Decode(absl::string_view bytes, Tensor& batch, int64_t entry, int64_t size) {
  if (batch.dtype() != DType::kString) {
    bytes.copy(batch.mutable_data() + entry * bytes.size(), bytes.size());
    return;
  }
  for (int64_t i = 0; i < size; ++i) {
    const uint64_t length = i + 1 < size ? wire::TakeVarint(bytes).value_or(0) : bytes.size();
    batch.mutable_data<std::string>()[entry * size + i].assign(bytes.data(), length);
    bytes.remove_prefix(length);
  }
}

}  // namespace

LookupTable::LookupTable(Spec spec)
    : spec_(std::move(spec)),
      key_size_(NumElements(spec_.key_shape)),
      value_size_(NumElements(spec_.value_shape)) {
  for (const Tensor& key : spec_.reserved_keys) reserved_.push_back(Encode(key, 0, key_size_));
}

int64_t LookupTable::size() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int64_t>(entries_.size());
}

StatusOr<Shape> LookupTable::ValuesShape(const Tensor& keys) const {
  const DimSpan shape = keys.shape();
  const size_t key_rank = spec_.key_shape.size();
  GN_REQUIRE(keys.dtype() == spec_.key_type && shape.size() >= key_rank &&
                 shape.last(key_rank) == DimSpan(spec_.key_shape),
             "the table's keys are ", spec_.key_type, spec_.key_shape, ", unlike ",
             keys.ToString());
  Shape values(shape.begin(), shape.end() - key_rank);
  values.insert(values.end(), spec_.value_shape.begin(), spec_.value_shape.end());
  return values;
}

Status LookupTable::CheckValues(const Tensor& keys, const Tensor& values) const {
  GN_ASSIGN_OR_RETURN(const Shape shape, ValuesShape(keys));
  GN_REQUIRE(values.dtype() == spec_.value_type && values.shape() == shape, "values must be ",
             spec_.value_type, shape, ", not ", values.ToString());
  return OkStatus();
}

Status LookupTable::CheckMutable() const {
  return spec_.is_mutable ? OkStatus() : FailedPrecondition("the table cannot be changed");
}

StatusOr<std::string> LookupTable::KeyAt(const Tensor& keys, int64_t entry) const {
  std::string key = Encode(keys, entry, key_size_);
  GN_REQUIRE(std::count(reserved_.begin(), reserved_.end(), key) == 0, "key ", entry,
             " is the table's empty or deleted key");
  return key;
}

void LookupTable::FindRange(const Tensor& keys, const Tensor& fallback, int64_t begin, int64_t end,
                            Tensor& values) const {
  const int64_t step = fallback.shape() != spec_.value_shape;
  const bool gives_words = value_size_ * SizeOf(spec_.value_type) == 8;
  char* const out = values.mutable_data();
  const auto find = [&, out, step, stand_ins = fallback.data()](int64_t i, absl::string_view key) {
    const auto found = entries_.find(key);
    const bool is_missing = found == entries_.end();
    if (gives_words) {
      std::memcpy(out + 8 * i, is_missing ? stand_ins + 8 * i * step : found->second.data(), 8);
    } else if (is_missing) {
      CopyRange(fallback, i * step * value_size_, values, i * value_size_, value_size_);
    } else {
      Decode(found->second, values, i, value_size_);
    }
  };
  if (spec_.key_type == DType::kString) {
    for (int64_t i = begin; i < end; ++i) {
      key_size_ == 1 ? find(i, keys.data<std::string>()[i]) : find(i, Encode(keys, i, key_size_));
    }
    return;
  }
  const auto find_all = [&, bytes = keys.data() ](auto width) __attribute__((flatten)) {
    for (int64_t i = begin; i < end; ++i) {
      if (i + kAhead < end)
        entries_.prefetch(absl::string_view(bytes + (i + kAhead) * width, width));
      find(i, absl::string_view(bytes + i * width, width));
    }
  };
  // With a constant width, hashing and comparing an id take a few instructions.
  const int64_t width = key_size_ * SizeOf(spec_.key_type);
  width == 8 ? find_all(std::integral_constant<int64_t, 8>()) : find_all(width);
}

StatusOr<Tensor> LookupTable::Find(const Tensor& keys, const Tensor& fallback, Allocator& allocator,
                                   ThreadPool& pool) const {
  GN_ASSIGN_OR_RETURN(const Shape shape, ValuesShape(keys));
  const bool is_shared = fallback.shape() == spec_.value_shape;
  GN_REQUIRE(fallback.dtype() == spec_.value_type && (is_shared || fallback.shape() == shape),
             "the default must be ", spec_.value_type, spec_.value_shape, ", not ",
             fallback.ToString());
  GN_ASSIGN_OR_RETURN(Tensor values, Tensor::Allocate(spec_.value_type, shape, allocator));
  const std::shared_lock lock(mutex_);
  if (!spec_.is_mutable && !is_initialized_) {
    return FailedPrecondition("the table is not initialized: run its initializer first");
  }
  const int64_t count = keys.size() / key_size_;
  for (int64_t i = 0; i < count && !reserved_.empty(); ++i) {
    GN_RETURN_IF_ERROR(KeyAt(keys, i).status());
  }
  pool.ParallelFor(count, 30.0 + static_cast<double>(value_size_), [&](int64_t begin, int64_t end) {
    FindRange(keys, fallback, begin, end, values);
  });
  return values;
}

Status LookupTable::CountMemory() {
  const size_t slots = entries_.capacity() * (sizeof(Entries::value_type) + 1);
  bytes_.store(static_cast<int64_t>(slots) + outside_bytes_, std::memory_order_relaxed);
  return charge_.Set(memory_bytes());
}

Status LookupTable::Store(std::string key, std::string value) {
  // A map that grows holds its old slots and twice as many new ones.
  const auto growth = static_cast<int64_t>(2 * entries_.capacity() * sizeof(Entries::value_type));
  const bool is_nearly_full = entries_.size() >= entries_.capacity() - entries_.capacity() / 8;
  if (is_nearly_full && growth > MemoryLimit() - MemoryInUse()) return OutOfMemory(growth);
  const size_t capacity = entries_.capacity();
  const auto [entry, is_new] = entries_.try_emplace(std::move(key));
  if (!is_new && !spec_.is_mutable && entry->second != value) {
    return FailedPrecondition("one key is given two different values");
  }
  const int64_t gain =
      HeapBytesOf(value) + (is_new ? HeapBytesOf(entry->first) : -HeapBytesOf(entry->second));
  outside_bytes_ += gain;
  entry->second.swap(value);
  return gain != 0 || entries_.capacity() != capacity ? CountMemory() : OkStatus();
}

Status LookupTable::Insert(const Tensor& keys, const Tensor& values) {
  GN_RETURN_IF_ERROR(CheckMutable());
  GN_RETURN_IF_ERROR(CheckValues(keys, values));
  const KernelScope::Entry uncounted(nullptr);  // The table counts its entries itself.
  const std::lock_guard lock(mutex_);
  const bool is_plain = IsPlain(spec_.key_type) && IsPlain(spec_.value_type);
  const int64_t count = keys.size() / key_size_, key_width = key_size_ * SizeOf(spec_.key_type);
  for (int64_t i = 0; i < count; ++i) {
    // Numbers that replace others take no more room.
    if (is_plain) {
      if (i + kAhead < count) entries_.prefetch(BytesAt(keys, i + kAhead, key_width));
      if (const auto found = entries_.find(BytesAt(keys, i, key_width)); found != entries_.end()) {
        std::string& value = found->second;
        BytesAt(values, i, std::ssize(value)).copy(value.data(), value.size());
        continue;
      }
    }
    GN_ASSIGN_OR_RETURN(std::string key, KeyAt(keys, i));
    GN_RETURN_IF_ERROR(Store(std::move(key), Encode(values, i, value_size_)));
  }
  return OkStatus();
}

Status LookupTable::Remove(const Tensor& keys) {
  GN_RETURN_IF_ERROR(CheckMutable());
  GN_RETURN_IF_ERROR(ValuesShape(keys).status());
  const std::lock_guard lock(mutex_);
  for (int64_t i = 0; i < keys.size() / key_size_; ++i) {
    GN_ASSIGN_OR_RETURN(const std::string key, KeyAt(keys, i));
    const auto found = entries_.find(key);
    if (found == entries_.end()) continue;
    outside_bytes_ -= HeapBytesOf(found->first) + HeapBytesOf(found->second);
    entries_.erase(found);
    GN_RETURN_IF_ERROR(CountMemory());
  }
  return OkStatus();
}

Status LookupTable::Import(const Tensor& keys, const Tensor& values) {
  const int64_t count = keys.size() / key_size_;
  if (reserved_.empty()) {
    GN_RETURN_IF_ERROR(CheckValues(keys, values));
  } else {
    // A dense table is stored as two matrices with a row for each bucket, free ones too.
    GN_REQUIRE(keys.dtype() == spec_.key_type && values.dtype() == spec_.value_type &&
                   keys.size() == count * key_size_ &&
                   values.size() == MultiplyDims(count, value_size_),
               keys.ToString(), " and ", values.ToString(), " are not the buckets of this table");
  }
  const std::lock_guard lock(mutex_);
  if (is_initialized_ && !spec_.is_mutable) {
    for (int64_t i = 0; i < count; ++i) {
      const auto found = entries_.find(Encode(keys, i, key_size_));
      if (found == entries_.end() || found->second != Encode(values, i, value_size_)) {
        return FailedPrecondition("the table is already initialized with other entries");
      }
    }
    return OkStatus();
  }
  const KernelScope::Entry uncounted(nullptr);  // The table counts its entries itself.
  entries_ = Entries();
  outside_bytes_ = 0;
  GN_RETURN_IF_ERROR(CountMemory());
  for (int64_t i = 0; i < count; ++i) {
    std::string key = Encode(keys, i, key_size_);
    if (std::count(reserved_.begin(), reserved_.end(), key) > 0) continue;
    GN_RETURN_IF_ERROR(
        WithContext(Store(std::move(key), Encode(values, i, value_size_)), "entry ", i));
  }
  is_initialized_ = true;
  return OkStatus();
}

Status LookupTable::Export(Tensor& keys, Tensor& values) const {
  const std::lock_guard lock(mutex_);
  std::vector<const Entries::value_type*> sorted;
  for (const auto& entry : entries_) sorted.push_back(&entry);
  std::sort(sorted.begin(), sorted.end(), [](auto* a, auto* b) { return a->first < b->first; });
  const auto allocate = [&](DType dtype, Shape shape) {
    if (!reserved_.empty()) shape = {NumElements(shape)};
    shape.insert(shape.begin(), static_cast<int64_t>(sorted.size()));
    return Tensor::Allocate(dtype, shape);
  };
  GN_ASSIGN_OR_RETURN(keys, allocate(spec_.key_type, spec_.key_shape));
  GN_ASSIGN_OR_RETURN(values, allocate(spec_.value_type, spec_.value_shape));
  for (int64_t i = 0; i < sorted.size(); ++i) {
    Decode(sorted[i]->first, keys, i, key_size_);
    Decode(sorted[i]->second, values, i, value_size_);
  }
  return OkStatus();
}

}  // namespace grapnel
