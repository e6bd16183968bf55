#include "session/serving/request_queue.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "base/clock.h"
#include "base/thread_pool.h"
#include "engine/callable.h"
#include "runtime/run_kernel.h"
#include "session/serving/batched_step.h"

namespace grapnel {
namespace {

using Tensors = std::vector<Tensor>;

constexpr int64_t kPollNanos = int64_t{Cancellation::kPollMillis} * 1'000'000;
// In a long line each looks at its cancellation less often, or waking would take the cores.
constexpr int64_t kNanosBetweenPolls = 200'000;

// Shared, since its caller may leave while another's thread runs it.
struct Request {
  enum class Stage : uint8_t { kWaiting, kRunning, kAnswered };

  absl::Span<const Tensor> feeds;  // The caller's, while it waits.
  int64_t arrival_nanos = 0;
  BatchedStep* batched = nullptr;  // Null where it runs alone.
  BatchedStep::Form form;
  int64_t rows = 1;
  Stage stage = Stage::kWaiting;
  std::list<std::shared_ptr<Request>>::iterator place;  // In the line, while it waits.
  Tensors outputs;
  std::condition_variable changed;
};
using RequestPtr = std::shared_ptr<Request>;

}  // namespace

class RequestQueue::State {
 public:
  explicit State(const QueueOptions& options) : options_(options) {}

  const QueueOptions& options() const { return options_; }

  Counts counts() {
    const std::lock_guard lock(mutex_);
    Counts counts = counts_;
    counts.waiting = static_cast<int>(line_.size());
    return counts;
  }

  Status Run(const StepFunction& step, BatchedStep* batched, absl::Span<const Tensor> feeds,
             Tensors& outputs, const Cancellation& cancellation) {
    const auto request = std::make_shared<Request>();
    request->feeds = feeds;
    if (batched) request->form = BatchedStep::FormOf(feeds);
    if (!request->form.empty()) {
      request->batched = batched;
      request->rows = feeds[0].dim(0);
      request->arrival_nanos = NowNanos();
    }
    std::unique_lock lock(mutex_);
    GN_RETURN_IF_ERROR(CheckHasRoom());
    JoinLine(request, line_.end());
    const absl::Cleanup leave = [&] {
      if (request->stage == Request::Stage::kWaiting) LeaveLine(*request);
      request->stage = Request::Stage::kAnswered;
      WakeNext();
    };
    while (request->stage != Request::Stage::kAnswered) {
      GN_RETURN_IF_ERROR(cancellation.Check());
      const std::vector<RequestPtr> batch = NextBatch();
      if (batch.empty() || batch[0] != request) {
        if (!batch.empty()) batch[0]->changed.notify_one();
        request->changed.wait_for(lock, std::chrono::nanoseconds(NanosToWait(*request)));
      } else if (batch.size() == 1) {
        const Turn turn(*this, batch, lock);
        return step(feeds, outputs, cancellation);
      } else {
        RunBatch(batch, cancellation, lock);
      }
    }
    outputs = std::move(request->outputs);
    return OkStatus();
  }

 private:
  // A step's time on the cores, during which the queue is unlocked.
  class Turn {
   public:
    Turn(State& queue, const std::vector<RequestPtr>& batch, std::unique_lock<std::mutex>& lock)
        : queue_(queue), lock_(lock) {
      for (const RequestPtr& request : batch) {
        queue.LeaveLine(*request);
        request->stage = Request::Stage::kRunning;
      }
      ++queue.counts_.running;
      ++queue.counts_.steps;
      queue.counts_.requests += std::ssize(batch);
      queue.WakeNext();
      lock.unlock();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      lock_.lock();
      --queue_.counts_.running;
    }

   private:
    State& queue_;
    std::unique_lock<std::mutex>& lock_;
  };

  int64_t QueuedRows(const Request& request) const {
    return options_.batching ? std::min(request.rows, options_.batching->max_batch_size) : 0;
  }

  void JoinLine(const RequestPtr& request, std::list<RequestPtr>::iterator before) {
    request->place = line_.insert(before, request);
    request->stage = Request::Stage::kWaiting;
    waiting_rows_ += QueuedRows(*request);
  }

  void LeaveLine(const Request& request) {
    waiting_rows_ -= QueuedRows(request);
    line_.erase(request.place);
  }

  Status CheckHasRoom() const {
    if (line_.empty() && counts_.running < options_.concurrency) return OkStatus();
    const auto& batching = options_.batching;
    const bool is_full =
        std::ssize(line_) >= options_.max_waiting ||
        (batching && waiting_rows_ >= batching->max_enqueued_batches * batching->max_batch_size);
    if (!is_full) return OkStatus();
    return absl::UnavailableError(Str("the queue is full: ", line_.size(), " requests wait"));
  }

  int64_t DueNanos(const Request& request) const {
    if (!request.batched || !options_.batching) return 0;
    return request.arrival_nanos + 1000 * options_.batching->batch_timeout_micros;
  }

  int64_t NanosToWait(const Request& request) const {
    const int64_t left = DueNanos(request) - NowNanos();
    const int64_t poll = std::max(kPollNanos, std::ssize(line_) * kNanosBetweenPolls);
    return left > 0 ? std::min(left, poll) : poll;
  }

  // The oldest batch that is full or has waited its time, if a step can start.
  std::vector<RequestPtr> NextBatch() const {
    if (counts_.running >= options_.concurrency) return {};
    std::vector<const Request*> not_ready;  // One for each step and form.
    for (auto first = line_.begin(); first != line_.end(); ++first) {
      const Request& oldest = **first;
      if (!oldest.batched || !options_.batching) return {*first};
      const auto is_alike = [&](const Request* other) {
        return other->batched == oldest.batched && other->form == oldest.form;
      };
      if (std::ranges::any_of(not_ready, is_alike)) continue;
      std::vector<RequestPtr> batch = {*first};
      int64_t room = options_.batching->max_batch_size - oldest.rows;
      for (auto next = std::next(first); next != line_.end() && room > 0; ++next) {
        if (!is_alike(next->get())) continue;
        room -= (*next)->rows;
        if (room >= 0) batch.push_back(*next);
      }
      if (room <= 0 || DueNanos(oldest) <= NowNanos()) return batch;
      not_ready.push_back(&oldest);
    }
    return {};
  }

  void WakeNext() {
    const std::vector<RequestPtr> batch = NextBatch();
    if (!batch.empty()) batch[0]->changed.notify_one();
  }

  // Where the batch fails, its requests go first, each alone: none gets another's error.
  void RunBatch(const std::vector<RequestPtr>& batch, const Cancellation& cancellation,
                std::unique_lock<std::mutex>& lock) {
    std::vector<Tensors> feeds;
    feeds.reserve(batch.size());
    for (const RequestPtr& request : batch)
      feeds.emplace_back(request->feeds.begin(), request->feeds.end());
    std::vector<Tensors> answers;
    const Status status = CatchOutOfMemory([&]() -> Status {
      const Turn turn(*this, batch, lock);
      GN_ASSIGN_OR_RETURN(answers, batch[0]->batched->Run(feeds, cancellation));
      return OkStatus();
    });
    if (!status.ok()) {
      --counts_.steps;
      counts_.requests -= std::ssize(batch);
    }
    for (size_t i = batch.size(); i-- > 0;) {
      Request& request = *batch[i];
      if (request.stage != Request::Stage::kRunning) continue;
      if (status.ok()) {
        request.outputs = std::move(answers[i]);
        request.stage = Request::Stage::kAnswered;
        request.changed.notify_one();
      } else {
        request.batched = nullptr;
        JoinLine(batch[i], line_.begin());
      }
    }
  }

  const QueueOptions options_;
  std::mutex mutex_;
  std::list<RequestPtr> line_;  // Those that wait.
  int64_t waiting_rows_ = 0;
  Counts counts_;
};

RequestQueue::RequestQueue(QueueOptions options) {
  if (options.concurrency == 0 && options.batching)
    options.concurrency = options.batching->num_batch_threads;
  if (options.concurrency == 0) options.concurrency = AvailableCores();
  state_ = std::make_shared<State>(options);
}

QueuedStep RequestQueue::Add(const GrapplerItem& item, StepFunction step) {
  QueuedStep queued;
  std::shared_ptr<BatchedStep> batched;
  if (state_->options().batching) {
    batched = std::make_shared<BatchedStep>(item, step);
    if (const auto proof = batched->Prove(ValuesOf(item.feeds), 2); !proof.ok()) {
      queued.why_unbatched = std::string(proof.status().message());
      batched.reset();
    }
  }
  queued.run = [state = state_, step = std::move(step), batched](absl::Span<const Tensor> feeds,
                                                                 Tensors& outputs,
                                                                 const Cancellation& cancellation) {
    return state->Run(step, batched.get(), feeds, outputs, cancellation);
  };
  return queued;
}

RequestQueue::Counts RequestQueue::counts() const { return state_->counts(); }

}  // namespace grapnel
