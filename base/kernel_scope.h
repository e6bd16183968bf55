// Holds a running kernel to the memory limit and to its step's cancellation, whatever its code is.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "base/cancellation.h"
#include "base/tensor.h"

namespace grapnel {

class ChargedBuffer;

// What `PollCancellation` throws. Whoever opened the scope catches it.
struct KernelStopped {
  Status status;
};

// One call of a kernel. On the threads that have entered it, which a ThreadPool's workers do:
//  - what `new` gives out counts against the memory limit, past which it throws std::bad_alloc;
//  - `PollCancellation` throws once `cancellation` has fired.
// When it ends, the string tensors that were made in it take over the count of their characters.
class KernelScope {
 public:
  // Puts this thread in `scope`, or in none, for as long as it lives.
  class Entry {
   public:
    explicit Entry(KernelScope* scope) : outer_(std::exchange(current_, scope)) {}
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() { current_ = outer_; }

   private:
    KernelScope* outer_;
  };

  // Keeps the polls of the current scope from throwing, around a write that must not stop halfway.
  class Uninterrupted {
   public:
    Uninterrupted();
    Uninterrupted(const Uninterrupted&) = delete;
    Uninterrupted& operator=(const Uninterrupted&) = delete;
    ~Uninterrupted();

   private:
    const Cancellation* suspended_ = nullptr;
  };

  explicit KernelScope(const Cancellation* cancellation) : cancellation_(cancellation) {}

  static KernelScope* Current() { return current_; }

  bool is_empty() const { return held_bytes_.load(std::memory_order_relaxed) == 0 && !changed_; }
  // Unless it is empty, must be called once every thread has left, after a failure too. `outputs`
  // may have been written in place. Fails where what the kernel leaves behind is over the limit.
  Status Close(absl::Span<const Tensor> outputs);

  // For `new` and `delete`.
  void Acquire(size_t bytes);
  void Release(size_t bytes);
  // Counts the buffer when the scope ends, and keeps it from other writers until then.
  void CountLater(ChargedBuffer& buffer);
  void ThrowIfCancelled() const;

 private:
  static constinit inline thread_local KernelScope* current_ = nullptr;

  const Cancellation* cancellation_;
  std::atomic<int64_t> held_bytes_ = 0;  // Negative where the kernel has freed older memory.
  std::unique_ptr<std::vector<ChargedBuffer*>> changed_;  // Most kernels never need it.
};

// Counts the characters of a string tensor that the caller has just written, and alone may write.
// A kernel need not call this for its outputs, or for tensors that it allocates.
Status CountStrings(const Tensor& tensor);
// Sets the elements from `begin` on to `text` and counts the tensor, or fails without copying.
Status FillStrings(Tensor& tensor, int64_t begin, const std::string& text);

// Throws KernelStopped where the current scope is cancelled; a ThreadPool calls it between tasks.
// It costs a few nanoseconds, and may notice a few milliseconds late.
inline void PollCancellation() {
  if (const KernelScope* scope = KernelScope::Current()) scope->ThrowIfCancelled();
}

// The same for a loop whose turns may be shorter than that. Each thread needs its own.
class CancellationPoller {
 public:
  // `steps` is about how many elements the turn touches.
  void Count(int64_t steps) {
    if ((steps_ += steps) < kStepsPerPoll) return;
    steps_ = 0;
    PollCancellation();
  }

 private:
  static constexpr int64_t kStepsPerPoll = 1 << 16;

  int64_t steps_ = 0;
};

}  // namespace grapnel
