#include "base/kernel_scope.h"

#include <algorithm>
#include <ctime>
#include <mutex>
#include <new>

#include "base/memory_charge.h"

namespace grapnel {
namespace {

// Whole chunks only, so that small allocations leave the process-wide count alone.
int64_t ReservedFor(int64_t held_bytes) {
  constexpr int64_t kChunkBytes = 64 << 10;
  return std::max<int64_t>(held_bytes, 0) / kChunkBytes * kChunkBytes;
}

ChargedBuffer* StringBufferOf(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) return nullptr;
  return dynamic_cast<ChargedBuffer*>(const_cast<Buffer*>(tensor.buffer()));
}

}  // namespace

KernelScope::Uninterrupted::Uninterrupted() {
  if (current_) suspended_ = std::exchange(current_->cancellation_, nullptr);
}

KernelScope::Uninterrupted::~Uninterrupted() {
  if (current_) current_->cancellation_ = suspended_;
}

void KernelScope::Acquire(size_t bytes) {
  if (bytes > INT64_MAX / 2) throw std::bad_alloc();
  const auto size = static_cast<int64_t>(bytes);
  for (int64_t held = held_bytes_.load(std::memory_order_relaxed);;) {
    const int64_t more = ReservedFor(held + size) - ReservedFor(held);
    if (more > 0 && !ReserveMemory(more)) throw std::bad_alloc();
    if (held_bytes_.compare_exchange_weak(held, held + size, std::memory_order_relaxed)) return;
    ReleaseMemory(more);
  }
}

void KernelScope::Release(size_t bytes) {
  const auto size = static_cast<int64_t>(bytes);
  const int64_t held = held_bytes_.fetch_sub(size, std::memory_order_relaxed);
  ReleaseMemory(ReservedFor(held) - ReservedFor(held - size));
}

void KernelScope::CountLater(ChargedBuffer& buffer) {
  static std::mutex mutex;  // Shared, since a scope is made for every kernel and few come here.
  const Entry uncounted(nullptr);
  const std::lock_guard lock(mutex);
  if (!changed_) changed_ = std::make_unique<std::vector<ChargedBuffer*>>();
  changed_->push_back(&buffer);
  buffer.Ref();
}

void KernelScope::ThrowIfCancelled() const {
  // This clock ticks every few milliseconds, and is several times cheaper than a deadline's.
  thread_local int64_t last_tick = 0;
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  if (!cancellation_ || std::exchange(last_tick, now.tv_nsec) == now.tv_nsec) return;
  if (Status status = cancellation_->Check(); !status.ok()) throw KernelStopped{std::move(status)};
}

Status KernelScope::Close(absl::Span<const Tensor> outputs) {
  ReleaseMemory(ReservedFor(held_bytes_.exchange(0, std::memory_order_relaxed)));
  Status status;
  for (const Tensor& output : outputs) {
    ChargedBuffer* buffer = StringBufferOf(output);
    if (buffer && buffer->is_unique()) status.Update(buffer->Recount());
  }
  if (!changed_) return status;
  for (ChargedBuffer* buffer : *changed_) {
    // One that nothing else holds was scratch.
    if (!buffer->is_unique()) status.Update(buffer->Recount());
    buffer->Unref();
  }
  changed_.reset();
  return status;
}

Status CountStrings(const Tensor& tensor) {
  ChargedBuffer* buffer = StringBufferOf(tensor);
  if (!buffer) return OkStatus();
  KernelScope* scope = KernelScope::Current();
  if (!scope) return buffer->Recount();
  scope->CountLater(*buffer);
  return OkStatus();
}

Status FillStrings(Tensor& tensor, int64_t begin, const std::string& text) {
  const int64_t count = tensor.size() - begin;
  const int64_t bytes = MultiplyDims(count, HeapBytesOf(text));
  if (bytes < 0 || bytes > MemoryLimit() - MemoryInUse()) return OutOfMemory(bytes);
  std::fill_n(tensor.mutable_data<std::string>() + begin, count, text);
  return CountStrings(tensor);
}

}  // namespace grapnel
