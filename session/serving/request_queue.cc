#include "session/serving/request_queue.h"

#include <condition_variable>
#include <list>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "base/thread_pool.h"

namespace grapnel {

struct RequestQueue::State {
  Status Run(const StepFunction& step, absl::Span<const Tensor> feeds, std::vector<Tensor>& outputs,
             const Cancellation& cancellation) {
    std::unique_lock lock(mutex);
    if (counts.running >= options.concurrency || !line.empty()) {
      if (std::ssize(line) >= options.max_waiting)
        return absl::UnavailableError(Str(line.size(), " requests are waiting already"));
      const auto place = line.emplace(line.end());
      const absl::Cleanup leave = [&] {
        line.erase(place);
        if (!line.empty()) line.front().notify_one();
      };
      while (place != line.begin() || counts.running >= options.concurrency) {
        GN_RETURN_IF_ERROR(cancellation.Check());
        place->wait_for(lock, std::chrono::milliseconds(Cancellation::kPollMillis));
      }
    }
    ++counts.running;
    ++counts.steps;
    ++counts.requests;
    lock.unlock();
    const absl::Cleanup finish = [&] {
      lock.lock();
      --counts.running;
      if (!line.empty()) line.front().notify_one();
    };
    return step(feeds, outputs, cancellation);
  }

  QueueOptions options;
  std::mutex mutex;
  std::list<std::condition_variable> line;
  Counts counts;
};

RequestQueue::RequestQueue(QueueOptions options) : state_(std::make_shared<State>()) {
  if (options.concurrency == 0 && options.batching)
    options.concurrency = options.batching->num_batch_threads;
  if (options.concurrency == 0) options.concurrency = AvailableCores();
  state_->options = options;
}

QueuedStep RequestQueue::Add(const GrapplerItem&, StepFunction step) {
  return {[state = state_, step = std::move(step)](absl::Span<const Tensor> feeds,
                                                   std::vector<Tensor>& outputs,
                                                   const Cancellation& cancellation) {
            return state->Run(step, feeds, outputs, cancellation);
          },
          state_->options.batching ? "the graph does not show that its rows are independent" : ""};
}

RequestQueue::Counts RequestQueue::counts() const {
  const std::lock_guard lock(state_->mutex);
  Counts counts = state_->counts;
  counts.waiting = static_cast<int>(state_->line.size());
  return counts;
}

}  // namespace grapnel
