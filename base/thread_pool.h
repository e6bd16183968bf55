// The fork-join pool that all kernels share.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

namespace grapnel {

// The cores that this process may use, within its container's quota.
int AvailableCores();

// The caller works too. At most one thread runs for each core, and `size()` is at most four for
// each. Workers spin briefly between jobs and then sleep. Thread-safe: concurrent calls share the
// workers, and a nested one runs on its caller.
class ThreadPool {
 public:
  // Marks its thread as one that keeps a core busy. Workers take only the cores that callers leave,
  // since a worker that waits for one holds up its whole job.
  class Caller {
   public:
    explicit Caller(ThreadPool& pool);
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;
    ~Caller();

   private:
    ThreadPool& pool_;
  };

  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return size_; }

  // Calls `body(task, worker)` for each task in [0, tasks). `worker` is below `size()` and unique
  // among this call's concurrent tasks, so it can index scratch memory. Each worker starts on its
  // own contiguous share, which keeps data in its cache, and then helps the others. An exception
  // from a task is rethrown here.
  void Run(int64_t tasks, absl::FunctionRef<void(int64_t task, int worker)> body);

  // Calls `body(begin, end)` over [0, count), split only where that pays. `cost_per_item` is in
  // rough processor cycles.
  void ParallelFor(int64_t count, double cost_per_item,
                   absl::FunctionRef<void(int64_t begin, int64_t end)> body);

 private:
  struct State;

  int size_;
  std::unique_ptr<State> state_;
};

}  // namespace grapnel
