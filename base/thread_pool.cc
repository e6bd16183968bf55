#include "base/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <limits>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/control_group.h"
#include "base/denormals.h"
#include "base/kernel_scope.h"
#include "base/memory_budget.h"

namespace grapnel {
namespace {

// Longer than the gap between two kernels, and short enough not to starve other processes.
constexpr int64_t kSpinNanos = 200'000;
// Past the usual gap, an idle worker offers its core to any thread that lacks one.
constexpr int64_t kYieldAfterNanos = 30'000;
// Handing work to a spinning worker costs about a microsecond.
constexpr double kMinCyclesPerTask = 8000;
constexpr int kTasksPerThread = 4;
// Idle workers look through them all, and more callers than this keep most cores busy themselves.
constexpr int kMostJobs = 16;
// Cancellation is seen between tasks. Shorter ones would repeat a body's setup too often.
constexpr double kMaxCyclesPerTask = 3e7;

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

// Whether `done` came true within the spin time.
template <typename Condition>
bool SpinUntil(const Condition& done, int64_t yield_after_nanos = kSpinNanos) {
  for (int64_t start = 0;;) {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
      Pause();
    }
    if (start == 0) start = NowNanos();
    const int64_t spun = NowNanos() - start;
    if (spun > kSpinNanos) return false;
    if (spun > yield_after_nanos) std::this_thread::yield();
  }
}

int CoresInAffinityMask() {
  // One cpu_set_t holds 1,024 cores, and the call fails where the machine may have more.
  std::vector<cpu_set_t> sets(64);
  const size_t bytes = sets.size() * sizeof(cpu_set_t);
  return sched_getaffinity(0, bytes, sets.data()) == 0 ? CPU_COUNT_S(bytes, sets.data()) : 1;
}

// Rounded down, since a group that passes its quota is stopped for the rest of the period.
int CoresInQuota() {
  constexpr double kUnlimited = std::numeric_limits<int>::max();
  static const double kCores = ReadControlGroupLimits().cores.value_or(kUnlimited);
  return static_cast<int>(std::clamp(kCores, 1.0, kUnlimited));
}

thread_local bool is_in_job = false;

// One call of Run at a time.
struct Job {
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void Work(int worker) {
    const MemoryBudget::Scope charged(budget);
    const KernelScope::Entry entry(scope);
    is_in_job = true;
    try {
      for (int i = 0; i < share_count; ++i) {
        Share& share = shares[(worker + i) % share_count];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
          const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
          if (task >= share.end) break;
          (*body)(task, worker);
          PollCancellation();
        }
      }
    } catch (...) {
      const std::lock_guard lock(failure_mutex);
      failure = std::current_exception();
    }
    is_in_job = false;
  }

  void Help(int worker) {
    if (!is_open) return;
    // Joining before looking again keeps the caller from leaving in between.
    ++joined;
    if (is_open) Work(worker);
    --joined;
  }

  alignas(64) std::atomic<bool> is_open = false;
  int share_count = 0;
  std::vector<Share> shares;
  const absl::FunctionRef<void(int64_t, int)>* body = nullptr;
  KernelScope* scope = nullptr;    // The caller's.
  MemoryBudget* budget = nullptr;  // The caller's.
  alignas(64) std::atomic<int> joined = 0;
  alignas(64) std::atomic<bool> is_taken = false;
  std::mutex failure_mutex;
  std::exception_ptr failure;
};

}  // namespace

struct ThreadPool::State {
  State(int thread_count, int core_count)
      : threads(thread_count),
        cores(core_count),
        spins(threads <= CoresInQuota()),
        jobs(std::min(threads - 1, kMostJobs)) {
    for (Job& job : jobs) job.shares = std::vector<Job::Share>(threads);
  }

  // The workers, from the first on, that have a core beside the callers'.
  int Helpers() const {
    const int busy_cores = std::max(callers.load(std::memory_order_relaxed), 1);
    return std::clamp(cores - busy_cores, 0, threads - 1);
  }

  Job* TakeJob() {
    const auto free = std::ranges::find_if(
        jobs, [](Job& job) { return !job.is_taken.exchange(true, std::memory_order_acquire); });
    return free == jobs.end() ? nullptr : &*free;
  }

  void Serve(int worker) {
    [[maybe_unused]] const FlushDenormals flush;
    for (uint64_t seen = 0;;) {
      const auto has_news = [&] { return (openings != seen && worker <= Helpers()) || stopping; };
      if (!spins || worker > Helpers() || !SpinUntil(has_news, kYieldAfterNanos)) {
        std::unique_lock lock(mutex);
        ++sleepers;
        wake.wait(lock, has_news);
        --sleepers;
      }
      if (stopping) return;
      seen = openings;
      for (size_t i = 0; i < jobs.size(); ++i) jobs[(worker + i) % jobs.size()].Help(worker);
    }
  }

  const int threads;  // That run, with a caller.
  const int cores;
  const bool spins;  // Not where that would use up the quota that the work needs.
  std::vector<Job> jobs;
  alignas(64) std::atomic<uint64_t> openings = 0;
  std::atomic<bool> stopping = false;
  std::atomic<int> sleepers = 0;
  alignas(64) std::atomic<int> callers = 0;
  std::mutex mutex;
  std::condition_variable wake;
  std::vector<std::thread> workers;
};

ThreadPool::Caller::Caller(ThreadPool& pool) : pool_(pool) {
  pool_.state_->callers.fetch_add(1, std::memory_order_relaxed);
}

ThreadPool::Caller::~Caller() { pool_.state_->callers.fetch_sub(1, std::memory_order_relaxed); }

int AvailableCores() { return std::min(CoresInAffinityMask(), CoresInQuota()); }

ThreadPool::ThreadPool(int threads)
    // Kernels split their work by this, and many small parts cost more than a few large ones.
    : size_(std::clamp(threads, 1, kTasksPerThread * CoresInAffinityMask())),
      // A thread without a core of its own would only take turns with the others.
      state_(std::make_unique<State>(
          std::min(size_, CoresInAffinityMask()),
          std::min(std::max(size_, CoresInQuota()), CoresInAffinityMask()))) {
  try {
    for (int worker = 1; worker < state_->threads; ++worker) {
      state_->workers.emplace_back([state = state_.get(), worker] { state->Serve(worker); });
    }
  } catch (const std::system_error&) {
    // At the process's limit, the threads that did start take over the others' shares.
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->stopping = true;
  }
  state_->wake.notify_all();
  for (std::thread& worker : state_->workers) worker.join();
}

void ThreadPool::Run(int64_t tasks, absl::FunctionRef<void(int64_t, int)> body) {
  State& state = *state_;
  const int helpers = state.Helpers();
  Job* const job = tasks <= 1 || helpers == 0 || is_in_job ? nullptr : state.TakeJob();
  if (!job) {
    for (int64_t task = 0; task < tasks; ++task) {
      if (task > 0) PollCancellation();
      body(task, 0);
    }
    return;
  }
  const int threads = job->share_count = helpers + 1;
  for (int i = 0; i < threads; ++i) {
    job->shares[i].next.store((tasks * i + threads - 1) / threads, std::memory_order_relaxed);
    job->shares[i].end = (tasks * (i + 1) + threads - 1) / threads;
  }
  job->body = &body;
  job->scope = KernelScope::Current();
  job->budget = MemoryBudget::Current();
  job->is_open.store(true, std::memory_order_release);
  ++state.openings;
  if (state.threads - 1 - state.sleepers < helpers) {
    {
      const std::lock_guard lock(state.mutex);
    }
    state.wake.notify_all();
  }
  job->Work(0);
  job->is_open = false;
  const auto all_left = [&] { return job->joined == 0; };
  if (!SpinUntil(all_left)) {
    while (!all_left()) std::this_thread::yield();
  }
  const std::exception_ptr failure = std::exchange(job->failure, nullptr);
  job->is_taken.store(false, std::memory_order_release);
  if (failure) std::rethrow_exception(failure);
}

void ThreadPool::ParallelFor(int64_t count, double cost_per_item,
                             absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  const double worthwhile = static_cast<double>(count) * cost_per_item / kMinCyclesPerTask;
  const double needed = worthwhile * (kMinCyclesPerTask / kMaxCyclesPerTask);
  if (!(size_ == 1 ? needed >= 2 : worthwhile >= 2)) return body(0, count);
  const double wanted = std::max(needed, std::min<double>(worthwhile, size_ * kTasksPerThread));
  auto tasks = static_cast<int64_t>(std::min(wanted, static_cast<double>(count)));
  if (tasks > size_) tasks -= tasks % size_;
  const auto start = [&](int64_t task) {
    return count / tasks * task + std::min(task, count % tasks);
  };
  Run(tasks, [&](int64_t task, int) { body(start(task), start(task + 1)); });
}

}  // namespace grapnel
