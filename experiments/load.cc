#include "experiments/load.h"

#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/clock.h"
#include "base/deadline.h"
#include "base/memory_budget.h"
#include "base/thread_pool.h"

namespace grapnel {
namespace {

constexpr int64_t kEndless = int64_t{1} << 61;
// How often the caller's thread looks for an interrupt. Each waking takes a core from the test.
constexpr int64_t kPollNanos = 50'000'000;
constexpr double kWarmupShare = 0.1;
constexpr double kLongestWarmupSeconds = 1;
// After its last arrival, an open loop waits this long for answers, and so many usual latencies.
constexpr double kGraceSeconds = 0.5;
constexpr double kGraceLatencies = 5;

int64_t NanosOf(double seconds) { return static_cast<int64_t>(std::min(seconds * 1e9, 0x1p61)); }

// Senders outlast a warm-up, so that the timed requests find their connections open.
struct Senders {
  std::deque<RequestSender> blocking;
  std::vector<std::unique_ptr<PolledSender>> polled;  // Where there are any, they are the clients.
};

Senders SendersFor(const LoadTarget& target, const Load& load) {
  Senders senders;
  while (target.connect_polled && std::ssize(senders.polled) < load.clients)
    senders.polled.push_back(target.connect_polled());
  return senders;
}

// One stretch of requests, on threads of its own.
class LoadRun {
 public:
  struct Limits {
    Load load;
    int64_t length = kEndless;  // Of the time in which requests are due.
    int64_t requests = kEndless;
    int64_t grace = kEndless;
  };

  LoadRun(const LoadTarget& target, const LoadPlan& plan, Senders& senders, Limits limits)
      : target_(target),
        plan_(plan),
        senders_(senders),
        limits_(limits),
        arrivals_(limits.load.rate > 0 ? limits.load.rate : 1, plan.seed),
        next_due_(arrivals_.Next()) {}

  StatusOr<LoadResult> Run(const std::string& activity) {
    std::unique_lock lock(mutex_);
    while (clients_.size() < FirstThreads() && failure_.ok()) AddClient();
    start_ = NowNanos();
    const bool is_interrupted = AwaitClients(lock, activity);
    const int64_t stop = Now();
    is_over_ = true;
    stop_.Cancel();
    ended_.notify_all();
    for (Client* client : parked_) client->wake.notify_one();
    lock.unlock();
    {
      const Deadline watched(plan_.timeout_seconds);  // For a step that nothing can cancel.
      for (Client& client : clients_) client.thread.join();
    }
    GN_RETURN_IF_ERROR(failure_);

    LoadTally tally(limits_.length);
    for (const Client& client : clients_) tally.Merge(client.tally);
    const int64_t length = std::min(stop, limits_.length);
    if (is_open()) AddBacklog(length, stop, tally);
    LoadResult result = tally.Summarize(limits_.load, is_open() ? length : 0);
    result.is_interrupted = is_interrupted;
    return result;
  }

 private:
  struct Client {
    Client(RequestSender& sender, int64_t length) : send(sender), tally(length) {}

    RequestSender& send;
    std::vector<PolledSender*> polled;  // Unless empty, this thread stands for these clients.
    LoadTally tally;
    std::condition_variable wake;
    std::thread thread;
  };

  // Two clients wait for the next two arrivals, so that a light load seldom has to wake a third.
  static constexpr int kClientsOnCall = 2;

  bool is_open() const { return limits_.load.rate > 0; }
  size_t FirstThreads() const {
    const size_t clients = std::max(limits_.load.clients, 1);
    // The other cores may be the server's.
    const size_t pollers = std::max(AvailableCores() / 2, 1);
    return senders_.polled.empty() ? clients : std::min(clients, pollers);
  }
  int64_t Now() const { return NowNanos() - start_; }

  // Gives whether it was interrupted.
  bool AwaitClients(std::unique_lock<std::mutex>& lock, const std::string& activity) {
    const auto end = [&]() -> int64_t {
      if (active_ > 0) return limits_.length + limits_.grace;
      // An open loop's last request may be answered before its time is up.
      return is_open() ? limits_.length : 0;
    };
    while (failure_.ok() && stop_.Check().ok() && Now() < end()) {
      idle_.wait_for(lock, std::chrono::nanoseconds(std::min(kPollNanos, end() - Now())));
      if (!plan_.progress) continue;
      lock.unlock();
      plan_.progress(Str(activity, ": ", std::min(sent_.load(), limits_.requests), " sent",
                         failed_ > 0 ? Str(", ", failed_.load(), " failed") : ""));
      lock.lock();
    }
    return !stop_.Check().ok();
  }

  // With the mutex held.
  void AddClient() {
    const size_t index = clients_.size();
    if (senders_.blocking.size() == index) senders_.blocking.push_back(target_.connect());
    Client& client = clients_.emplace_back(senders_.blocking[index], limits_.length);
    for (size_t i = index; i < senders_.polled.size(); i += FirstThreads())
      client.polled.push_back(senders_.polled[i].get());
    try {
      client.thread = std::thread([this, &client] { Work(client); });
      ++active_;
    } catch (const std::system_error&) {
      clients_.pop_back();
      failure_ = ResourceExhausted("cannot start a thread for client ", clients_.size() + 1);
    }
  }

  void Work(Client& client) {
    const MemoryBudget::Scope scope(budget_);
    std::unique_lock lock(mutex_);  // Which is free once the run has started.
    if (is_open()) {
      SendWhenDue(client, lock);
    } else {
      lock.unlock();
      client.polled.empty() ? SendBackToBack(client) : SendAndPoll(client);
      lock.lock();
    }
    if (--active_ == 0) idle_.notify_one();
  }

  // Of a closed loop: the number of the next request, unless it is over.
  std::optional<int64_t> TakeNumber(int64_t now) {
    if (!stop_.Check().ok() || (now >= limits_.length && sent_ > 0)) return std::nullopt;
    const int64_t number = sent_++;
    return number < limits_.requests ? std::optional(number) : std::nullopt;
  }

  void SendBackToBack(Client& client) {
    int64_t now = Now();
    while (const std::optional<int64_t> number = TakeNumber(now)) now = Send(client, *number, now);
  }

  void SendAndPoll(Client& client) {
    struct Call {
      PolledSender* sender;
      int64_t request = -1;  // None yet.
      int64_t due = 0;
      std::optional<Status> outcome = OkStatus();
    };
    std::vector<Call> calls;
    for (PolledSender* sender : client.polled) calls.push_back({sender});
    std::vector<pollfd> awaited(calls.size());
    const int64_t timeout = plan_.timeout_seconds > 0 ? NanosOf(plan_.timeout_seconds) : kEndless;
    while (!calls.empty()) {
      const Status stopped = stop_.Check();
      for (size_t i = 0; i < calls.size(); ++i) {
        Call& call = calls[i];
        if (!call.outcome && awaited[i].revents != 0) call.outcome = call.sender->Continue();
        if (!call.outcome && !stopped.ok()) call.outcome = stopped;
        if (!call.outcome && Now() - call.due > timeout)
          call.outcome = DeadlineExceeded("timed out after ", plan_.timeout_seconds, " s");
        if (call.outcome && call.request >= 0)
          Record(client, call.request, call.due, *call.outcome);
      }
      // Only now, so that no answer that has come waits while another client's request is written.
      for (Call& call : calls) {
        if (!call.outcome) continue;
        call.due = Now();
        const std::optional<int64_t> number = TakeNumber(call.due);
        call.request = number ? *number % target_.requests : -1;
        if (number) call.outcome = call.sender->Begin(call.request);
      }
      std::erase_if(calls, [](const Call& call) { return call.request < 0; });
      awaited.clear();
      for (const Call& call : calls) awaited.push_back(call.sender->awaited());
      const bool can_wait =
          std::ranges::none_of(calls, [](const Call& call) { return call.outcome.has_value(); });
      const int millis = can_wait && !calls.empty() ? Cancellation::kPollMillis : 0;
      // It fails for more clients than the process may have files.
      if (poll(awaited.data(), awaited.size(), millis) >= 0) continue;
      for (pollfd& entry : awaited) entry.revents = entry.events;
    }
  }

  // Clients are added only as requests overlap, and the last to be idle is the first to be called.
  // So a server sees no more connections, and a runtime no more threads, than the load needs.
  void SendWhenDue(Client& client, std::unique_lock<std::mutex>& lock) {
    prctl(PR_SET_TIMERSLACK, 1);  // Or else each request would start up to 50 us late.
    while (stop_.Check().ok() && next_due_ < limits_.length) {
      if (on_call_ >= kClientsOnCall) {
        parked_.push_back(&client);
        --active_;
        client.wake.wait(lock,
                         [&] { return is_over_ || std::ranges::count(parked_, &client) == 0; });
        if (is_over_) return;
        continue;
      }
      const int64_t due = std::exchange(next_due_, arrivals_.Next());
      ++on_call_;
      if (ended_.wait_for(lock, std::chrono::nanoseconds(due - Now()),
                          [this] { return is_over_; })) {
        return;
      }
      if (--on_call_ == 0) CallClient();
      lock.unlock();
      Send(client, sent_++, due);
      lock.lock();
    }
  }

  void CallClient() {
    if (!parked_.empty()) {
      parked_.back()->wake.notify_one();
      parked_.pop_back();
      ++active_;
    } else if (std::ssize(clients_) < plan_.max_in_flight) {
      AddClient();
    }
  }

  // These two give the time of the request's end.
  int64_t Send(Client& client, int64_t number, int64_t due) {
    const int64_t request = number % target_.requests;
    Status status;
    try {
      status = client.send(request, Cancellation(plan_.timeout_seconds, &stop_));
    } catch (const std::bad_alloc&) {
      status = ResourceExhausted("out of memory");
    }
    return Record(client, request, due, status);
  }

  int64_t Record(Client& client, int64_t request, int64_t due, const Status& status) {
    const int64_t end = Now();
    if (status.ok()) {
      client.tally.AddAnswer(due, end);
    } else if (!stop_.Check().ok()) {
      client.tally.AddUnfinished(due, end);
    } else {
      ++failed_;
      client.tally.AddFailure(due, end,
                              target_.name ? WithContext(status, target_.name(request)) : status);
    }
    return end;
  }

  // The arrivals that no client got to. They may be billions, so they are spread evenly.
  void AddBacklog(int64_t length, int64_t now, LoadTally& tally) const {
    constexpr int64_t kSlices = 1000;
    if (next_due_ >= length) return;
    const int64_t span = length - next_due_;
    const int64_t count = 1 + std::llround(limits_.load.rate * static_cast<double>(span) / 1e9);
    for (int64_t slice = 0; slice < kSlices; ++slice) {
      if (const int64_t share = count * (slice + 1) / kSlices - count * slice / kSlices)
        tally.AddUnfinished(next_due_ + span / kSlices * slice, now, share);
    }
  }

  const LoadTarget& target_;
  const LoadPlan& plan_;
  Senders& senders_;
  const Limits limits_;
  MemoryBudget* const budget_ = MemoryBudget::Current();
  int64_t start_ = 0;
  Cancellation stop_;  // The caller's interrupt cancels it too.
  std::atomic<int64_t> sent_ = 0;
  std::atomic<int64_t> failed_ = 0;

  std::mutex mutex_;
  std::condition_variable idle_;   // No client is active.
  std::condition_variable ended_;  // The run is over.
  std::deque<Client> clients_;
  std::vector<Client*> parked_;
  int active_ = 0;   // Clients that are neither parked nor done.
  int on_call_ = 0;  // Those that wait for an arrival.
  Arrivals arrivals_;
  int64_t next_due_;
  bool is_over_ = false;
  Status failure_;
};

// Where nothing was answered, and not for want of time: the commonest error.
Status CheckAnswered(const LoadResult& result) {
  if (result.answered > 0) return OkStatus();
  if (result.is_interrupted) return Cancelled("interrupted before the first answer");
  if (result.failures.empty()) return OkStatus();
  const auto& [code, kind] = *std::ranges::max_element(
      result.failures, {}, [](const auto& entry) { return entry.second.count; });
  return {code, kind.example};
}

}  // namespace

StatusOr<LoadResult> RunLoad(const LoadTarget& target, const LoadPlan& plan) {
  const Load& load = plan.load;
  GN_REQUIRE((load.clients > 0) != (load.rate > 0), "a load has either `clients` or a `rate`");
  GN_REQUIRE(plan.seconds > 0, "`seconds` must be positive");
  GN_REQUIRE(plan.requests == 0 || load.rate == 0, "only a closed loop counts its requests");
  Senders senders = SendersFor(target, load);
  double usual_seconds = 0;
  if (plan.warmup != 0) {
    // An open loop's warm-up must leave no backlog.
    LoadRun::Limits limits{.load = {.clients = std::max(load.clients, 1)}};
    if (plan.warmup) {
      limits.requests = *plan.warmup;
    } else {
      limits.length = NanosOf(std::min(plan.seconds * kWarmupShare, kLongestWarmupSeconds));
      if (plan.requests > 0) limits.requests = std::max<int64_t>(plan.requests, load.clients);
    }
    GN_ASSIGN_OR_RETURN(const LoadResult warmup,
                        LoadRun(target, plan, senders, limits).Run("warming up"));
    GN_RETURN_IF_ERROR(CheckInterrupt());
    usual_seconds = warmup.latency.p90 / 1e6;
  }
  LoadRun::Limits limits{.load = load};
  if (plan.requests > 0) {
    limits.requests = plan.requests;
  } else {
    limits.length = NanosOf(plan.seconds);
  }
  if (load.rate > 0) limits.grace = NanosOf(kGraceSeconds + kGraceLatencies * usual_seconds);
  GN_ASSIGN_OR_RETURN(LoadResult result,
                      LoadRun(target, plan, senders, limits).Run(load.ToString()));
  GN_RETURN_IF_ERROR(CheckAnswered(result));
  if (result.answered + result.unfinished > 0) return result;
  return OutOfRange("no request arrived in ", plan.seconds, " s at ", load.ToString(),
                    "; raise `seconds`");
}

StatusOr<bool> WarmUp(const LoadTarget& target, const LoadPlan& plan, int rounds) {
  Senders senders;
  const LoadRun::Limits limits{.load = {.clients = 1},
                               .length = NanosOf(plan.seconds),
                               .requests = target.requests * rounds};
  GN_ASSIGN_OR_RETURN(const LoadResult result,
                      LoadRun(target, plan, senders, limits).Run("warming up"));
  GN_RETURN_IF_ERROR(CheckInterrupt());
  GN_RETURN_IF_ERROR(CheckAnswered(result));
  return result.answered + result.errors() >= target.requests;
}

}  // namespace grapnel
