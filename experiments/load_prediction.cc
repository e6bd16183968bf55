#include "experiments/load_prediction.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <list>
#include <map>
#include <queue>

#include "base/interrupt.h"

namespace grapnel {
namespace {

constexpr int64_t kCountedRequests = 50'000;
constexpr int64_t kWarmupRequests = 5'000;
// For a thread that sleeps to run again.
constexpr double kWakeMicros = 20;
// How long each of the model's slowdowns lasts: about as long as a neighbour on a host disturbs.
constexpr double kSpellMicros = 100'000;
constexpr double kLeastStepMicros = 1;
constexpr double kNever = std::numeric_limits<double>::infinity();

int64_t Nanos(double micros) { return static_cast<int64_t>(std::min(micros * 1e3, 0x1p61)); }

// The clock with so many cores busy, over that with all.
double ClockAt(const QueueModel& model, double busy) {
  const double idle = std::max(model.cores - busy, 0.0) / std::max(model.cores - 1, 1);
  return 1 + idle * (model.boost - 1);
}

// How long a whole step would take while so many run. As in the thread pool, each has a core of
// its own while there are enough, and the workers on the cores that are left help all alike.
double MicrosAmong(const QueueModel& model, const LoneStepTime& time, double steps) {
  const double threads = std::min(model.threads, model.cores);
  const double helpers = std::clamp(model.cores - steps, 0.0, threads - 1);
  // Amdahl's law, through the times on one thread and on all.
  const double one = time.one_thread_micros * ClockAt(model, 1);
  const double all = time.micros * ClockAt(model, threads);
  const double gain = threads > 1 ? helpers / (steps + helpers) * threads / (threads - 1) : 0;
  const double computing = (one + (all - one) * gain) * std::max(steps / model.cores, 1.0) /
                           ClockAt(model, steps + helpers);
  return steps > 1 ? std::max(computing, steps * time.memory_micros) : computing;
}

class QueueSimulation {
 public:
  QueueSimulation(const QueueModel& model, const LoadPlan& plan)
      : model_(model),
        load_(plan.load),
        max_in_flight_(is_open() ? plan.max_in_flight : load_.clients),
        arrivals_(is_open() ? load_.rate : 1, plan.seed),
        tally_(is_open() ? Nanos(kCountedRequests * 1e6 / load_.rate) : 0) {
    if (is_open()) sends_.push(NextArrival());
    for (int client = 0; client < load_.clients; ++client) sends_.push(0);
  }

  StatusOr<PredictedLoad> Run() && {
    while (sent_ < kWarmupRequests + kCountedRequests || in_flight_ > 0 || !outside_.empty()) {
      GN_RETURN_IF_ERROR(CheckInterrupt());
      Advance();
      if (!sends_.empty() && sends_.top() <= now_) Send();
      GN_RETURN_IF_ERROR(StartSteps());
    }
    return PredictedLoad{tally_.Summarize(load_, /*stop=*/0),
                         static_cast<double>(joined_) / static_cast<double>(steps_)};
  }

 private:
  struct Request {
    int64_t number;
    double due;
    double arrival = 0;  // In the queue.
  };
  using Line = std::list<Request>;

  struct Step {
    Line requests;
    LoneStepTime time;
    double left = 1;    // Its share that is still to do.
    double micros = 0;  // For all of it, at its present pace.
  };

  bool is_open() const { return load_.rate > 0; }
  double NextArrival() { return static_cast<double>(arrivals_.Next()) / 1e3; }
  int IndexOf(const Request& request) const {
    return static_cast<int>(request.number % std::ssize(model_.requests));
  }
  const QueueModel::Request& KindOf(const Request& request) const {
    return model_.requests[IndexOf(request)];
  }
  int64_t QueuedRows(const Request& request) const {
    return std::min(KindOf(request).rows, model_.max_batch_rows);
  }

  // Goes to the next send, the end of a batch's wait or the end of a step, whichever comes first.
  void Advance() {
    double wait = std::min(sends_.empty() ? kNever : sends_.top(), next_batch_due_) - now_;
    const size_t working =
        model_.cores > 0 ? running_.size() : std::min<size_t>(running_.size(), 1);
    std::optional<size_t> ending;
    for (size_t i = 0; i < working; ++i) {
      Step& step = running_[i];
      step.micros = model_.cores > 0 ? MicrosAmong(model_, step.time, static_cast<double>(working))
                                     : step.time.micros;
      step.micros = std::max(step.micros, kLeastStepMicros);
      if (step.left * step.micros >= wait) continue;
      wait = step.left * step.micros;
      ending = i;
    }
    for (size_t i = 0; i < working; ++i)
      running_[i].left = std::max(running_[i].left - wait / running_[i].micros, 0.0);
    if (!ending) {
      now_ = std::min(sends_.empty() ? kNever : sends_.top(), next_batch_due_);
      return;
    }
    now_ = std::min(now_ + wait, sends_.empty() ? kNever : sends_.top());
    const Line answered = std::move(running_[*ending].requests);
    running_.erase(running_.begin() + static_cast<ptrdiff_t>(*ending));
    // The first request's thread ran the step, and the others have to wake.
    for (const Request& request : answered)
      Answer(request, now_ + (&request == &answered.front() ? 0 : kWakeMicros));
    Admit();
  }

  void Answer(const Request& request, double end) {
    --in_flight_;
    if (request.number >= kWarmupRequests)
      tally_.AddAnswer(Nanos(request.due - start_), Nanos(end - start_));
    if (!is_open()) sends_.push(end);
  }

  void Send() {
    sends_.pop();
    if (sent_ == kWarmupRequests + kCountedRequests) return;
    if (sent_ == kWarmupRequests) start_ = now_;
    outside_.push_back({sent_++, now_});
    if (is_open()) sends_.push(NextArrival());
    Admit();
  }

  void Admit() {
    for (; !outside_.empty() && in_flight_ < max_in_flight_; outside_.pop_front()) {
      const Request& request = outside_.front();
      if (model_.max_batch_rows > 0 && !line_.empty() &&
          waiting_rows_ / model_.max_batch_rows >= model_.max_enqueued_batches) {
        Refuse(request);
        continue;
      }
      ++in_flight_;
      waiting_rows_ += QueuedRows(request);
      line_.push_back({request.number, request.due, now_});
    }
  }

  // A refused client tries again once a step has made room.
  void Refuse(const Request& request) {
    if (request.number >= kWarmupRequests) {
      tally_.AddFailure(Nanos(request.due - start_), Nanos(now_ - start_),
                        Unavailable("the queue is full"));
    }
    refused_clients_ += !is_open();
  }

  // The oldest batch that is full or has waited its time, as RequestQueue chooses it.
  std::vector<Line::iterator> NextBatch() {
    std::vector<int> not_ready;
    for (auto first = line_.begin(); first != line_.end(); ++first) {
      const auto [form, rows] = KindOf(*first);
      if (form == QueueModel::kAlone || model_.max_batch_rows == 0) return {first};
      if (std::ranges::count(not_ready, form)) continue;
      std::vector<Line::iterator> batch = {first};
      int64_t room = model_.max_batch_rows - rows;
      for (auto next = std::next(first); next != line_.end() && room > 0; ++next) {
        if (KindOf(*next).form != form) continue;
        room -= KindOf(*next).rows;
        if (room >= 0) batch.push_back(next);
      }
      const double due = first->arrival + model_.batch_timeout_micros;
      if (room <= 0 || due <= now_) return batch;
      next_batch_due_ = std::min(next_batch_due_, due);
      not_ready.push_back(form);
    }
    return {};
  }

  // Spells are shorter where the requests would otherwise end before they had met them all.
  double Slowdown() const {
    if (model_.slowdowns.empty()) return 1;
    const auto spells = static_cast<double>(model_.slowdowns.size());
    const double progress = static_cast<double>(sent_) / (kWarmupRequests + kCountedRequests);
    const double spell = std::max(now_ / kSpellMicros, progress * spells);
    return model_.slowdowns[static_cast<size_t>(std::fmod(std::min(spell, 0x1p53), spells))];
  }

  Status StartSteps() {
    for (next_batch_due_ = kNever; std::ssize(running_) < model_.concurrency;) {
      const std::vector<Line::iterator> batch = NextBatch();
      if (batch.empty()) break;
      next_batch_due_ = kNever;
      Step& step = running_.emplace_back();
      int64_t rows = 0;
      for (const auto& request : batch) {
        rows += KindOf(*request).rows;
        waiting_rows_ -= QueuedRows(*request);
        step.requests.splice(step.requests.end(), line_, request);
      }
      const Request& first = step.requests.front();
      const auto [known, is_new] = times_.try_emplace({IndexOf(first), rows});
      if (is_new) {
        GN_ASSIGN_OR_RETURN(known->second, model_.step_time(IndexOf(first), rows));
      }
      const double slowdown = Slowdown();
      step.time = {known->second.micros * slowdown, known->second.one_thread_micros * slowdown,
                   known->second.memory_micros};
      if (first.arrival < now_) {
        step.time.micros += kWakeMicros;
        step.time.one_thread_micros += kWakeMicros;
      }
      ++steps_;
      joined_ += std::ssize(batch);
      for (; refused_clients_ > 0; --refused_clients_) sends_.push(now_);
    }
    return OkStatus();
  }

  const QueueModel& model_;
  const Load load_;
  const int max_in_flight_;
  Arrivals arrivals_;
  LoadTally tally_;

  // In microseconds.
  double now_ = 0;
  double start_ = 0;  // Of what is counted.
  double next_batch_due_ = kNever;
  std::priority_queue<double, std::vector<double>, std::greater<>> sends_;

  std::deque<Request> outside_;  // Those that the bound on requests in flight holds back.
  Line line_;
  std::vector<Step> running_;
  std::map<std::pair<int, int64_t>, LoneStepTime> times_;
  int64_t sent_ = 0;
  int in_flight_ = 0;
  int refused_clients_ = 0;
  int64_t waiting_rows_ = 0;
  int64_t steps_ = 0;
  int64_t joined_ = 0;  // The requests of those steps.
};

}  // namespace

StatusOr<PredictedLoad> PredictLoad(const QueueModel& model, const LoadPlan& plan) {
  GN_REQUIRE((plan.load.clients > 0) != (plan.load.rate > 0), "a load has clients or a rate");
  GN_REQUIRE(!model.requests.empty() &&
                 std::min({model.threads, model.concurrency, plan.max_in_flight}) > 0,
             "a load needs a request, a thread and room for a step");
  return QueueSimulation(model, plan).Run();
}

}  // namespace grapnel
