#include "experiments/load_tally.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace grapnel {
namespace {

// A bucket is at most a 128th of its values wide.
constexpr int kPrecisionBits = 7;

// Fewer have no p99 but their maximum, and a p99 that rests on under ten requests scatters widely.
constexpr int64_t kFewestForP99 = 100;
constexpr int64_t kFewestForSteadyP99 = 1000;

// A backlog that grows steadily makes the last fifth of a run wait nine times as long as the first.
// A third of that, and a share of the run's length, tell it from a queue that comes and goes.
constexpr int kPartsOfRun = 5;
constexpr double kGrowthOfBacklog = 3;
constexpr double kShareOfRunInBacklog = 0.02;

size_t BucketOf(uint64_t nanos) {
  const int shift = std::max(static_cast<int>(std::bit_width(nanos)) - kPrecisionBits - 1, 0);
  return (static_cast<size_t>(shift) << kPrecisionBits) + (nanos >> shift);
}

int64_t MiddleOf(size_t bucket) {
  const int shift = std::max(static_cast<int>(bucket >> kPrecisionBits) - 1, 0);
  const int64_t first = static_cast<int64_t>(bucket - (size_t{1} << kPrecisionBits) * shift);
  return (first << shift) + (int64_t{1} << shift) / 2;
}

}  // namespace

std::string Load::ToString() const {
  return rate > 0 ? Str(rate, " requests/s") : Str(clients, clients == 1 ? " client" : " clients");
}

int64_t LoadResult::errors() const {
  int64_t count = 0;
  for (const auto& [code, kind] : failures) count += kind.count;
  return count;
}

bool LoadResult::Meets(double max_p99_micros) const {
  return answered > 0 && failures.empty() && unfinished == 0 && !is_overloaded && !is_interrupted &&
         latency.p99 <= max_p99_micros;
}

std::vector<std::string> LoadResult::Caveats() const {
  std::vector<std::string> caveats;
  if (is_interrupted) caveats.emplace_back("The run was interrupted.");
  if (is_overloaded) {
    caveats.emplace_back(
        "Overloaded: requests arrived faster than they were answered, so a longer run would wait "
        "longer.");
  }
  if (unfinished > 0) {
    caveats.push_back(Str(unfinished, " of the requests had no answer when the run ended. They ",
                          "count with their wait so far, so the latencies are lower bounds."));
  }
  if (!failures.empty()) {
    caveats.emplace_back(
        "Failed requests are in neither the throughput nor, unless they timed out, the latencies.");
  }
  if (answered + unfinished < kFewestForP99) {
    caveats.push_back(Str("Too few requests for a p99: it is the slowest of ",
                          answered + unfinished, "; raise `seconds`."));
  } else if (answered + unfinished < kFewestForSteadyP99) {
    caveats.push_back(Str("The p99 is rough: it rests on the slowest ",
                          (answered + unfinished) / 100 + 1, " of ", answered + unfinished,
                          " requests."));
  }
  return caveats;
}

void LatencyHistogram::Add(int64_t nanos, int64_t count) {
  nanos = std::max<int64_t>(nanos, 0);
  const size_t bucket = BucketOf(nanos);
  if (bucket >= counts_.size()) counts_.resize(bucket + 1);
  counts_[bucket] += count;
  total_ += count;
  sum_ += static_cast<double>(nanos) * static_cast<double>(count);
  least_ = std::min(least_, nanos);
  most_ = std::max(most_, nanos);
}

void LatencyHistogram::Merge(const LatencyHistogram& other) {
  counts_.resize(std::max(counts_.size(), other.counts_.size()));
  for (size_t i = 0; i < other.counts_.size(); ++i) counts_[i] += other.counts_[i];
  total_ += other.total_;
  sum_ += other.sum_;
  least_ = std::min(least_, other.least_);
  most_ = std::max(most_, other.most_);
}

double LatencyHistogram::Percentile(int percent) const {
  const int64_t rank = (total_ * percent + 99) / 100;
  if (rank == total_) return static_cast<double>(most_);
  size_t bucket = 0;
  for (int64_t seen = counts_[0]; seen < rank;) seen += counts_[++bucket];
  return static_cast<double>(std::clamp(MiddleOf(bucket), least_, most_));
}

Latencies LatencyHistogram::Summarize() const {
  if (total_ == 0) return {};
  return {.p50 = Percentile(50) / 1000,
          .p90 = Percentile(90) / 1000,
          .p99 = Percentile(99) / 1000,
          .mean = sum_ / static_cast<double>(total_) / 1000,
          .max = static_cast<double>(most_) / 1000};
}

void LoadTally::AddAnswer(int64_t due, int64_t end) {
  latencies_.Add(end - due);
  ++answered_;
  last_end_ = std::max(last_end_, end);
  const int64_t part = length_ / kPartsOfRun;
  if (due >= part && due < length_ - part) return;
  Mean& mean = due < part ? early_ : late_;
  mean.sum += static_cast<double>(end - due);
  ++mean.count;
}

void LoadTally::AddFailure(int64_t due, int64_t end, const Status& error) {
  LoadFailures& kind = failures_[error.code()];
  if (kind.count++ == 0) kind.example = std::string(error.message());
  // Without these, the slowest requests would improve the percentiles.
  if (absl::IsDeadlineExceeded(error)) latencies_.Add(end - due);
  last_end_ = std::max(last_end_, end);
}

void LoadTally::AddUnfinished(int64_t due, int64_t end, int64_t count) {
  latencies_.Add(end - due, count);
  unfinished_ += count;
  last_end_ = std::max(last_end_, end);
}

void LoadTally::Merge(const LoadTally& other) {
  latencies_.Merge(other.latencies_);
  for (const auto& [code, theirs] : other.failures_) {
    LoadFailures& ours = failures_[code];
    if (ours.count == 0) ours.example = theirs.example;
    ours.count += theirs.count;
  }
  answered_ += other.answered_;
  unfinished_ += other.unfinished_;
  last_end_ = std::max(last_end_, other.last_end_);
  early_ = {early_.sum + other.early_.sum, early_.count + other.early_.count};
  late_ = {late_.sum + other.late_.sum, late_.count + other.late_.count};
}

LoadResult LoadTally::Summarize(const Load& load, int64_t stop) const {
  const double seconds = static_cast<double>(std::max<int64_t>({stop, last_end_, 1})) / 1e9;
  const bool has_growing_backlog =
      early_.count > 0 && late_.value() > kGrowthOfBacklog * early_.value() &&
      late_.value() - early_.value() > kShareOfRunInBacklog * static_cast<double>(length_);
  return {.load = load,
          .seconds = seconds,
          .answered = answered_,
          .requests_per_second = static_cast<double>(answered_) / seconds,
          .latency = latencies_.Summarize(),
          .failures = failures_,
          .unfinished = unfinished_,
          .is_overloaded = load.rate > 0 && (has_growing_backlog || unfinished_ * 100 > answered_)};
}

int64_t Arrivals::Next() {
  // The standard's distributions differ between libraries, and its engines do not.
  const double uniform = std::ldexp(static_cast<double>(random_() >> 11), -53);
  time_ -= mean_gap_ * std::log1p(-uniform);
  return static_cast<int64_t>(std::min(time_, 0x1p62));
}

}  // namespace grapnel
