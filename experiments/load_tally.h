// The figures of a load test, from the times of its requests. Nothing here reads a clock.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "base/status.h"

namespace grapnel {

// A closed loop of clients, each of which waits for its answer, or else an open loop.
struct Load {
  bool operator==(const Load&) const = default;
  // "4 clients", "250 requests/s".
  std::string ToString() const;

  int clients = 0;
  double rate = 0;  // Requests a second, which arrive whether or not others have been answered.
};

struct LoadFailures {
  int64_t count = 0;
  std::string example;  // The first one's message.
};

// In microseconds.
struct Latencies {
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
  double mean = 0;
  double max = 0;
};

struct LoadResult {
  int64_t errors() const;
  // Whether all was answered, in time.
  bool Meets(double max_p99_micros) const;
  // What a reader must know of these figures, one sentence each.
  std::vector<std::string> Caveats() const;

  Load load;
  double seconds = 0;
  int64_t answered = 0;
  double requests_per_second = 0;  // Of those answered.
  // Of the requests that were answered, and of those that were given up on, which count with the
  // time that they had waited. A failure that came sooner does not count.
  Latencies latency;
  std::map<absl::StatusCode, LoadFailures> failures;
  int64_t unfinished = 0;      // Still waiting when an open loop ended.
  bool is_overloaded = false;  // Requests arrived faster than they were answered.
  bool is_interrupted = false;
};

// Its size follows the logarithm of the largest value, and a quantile is within 0.4%.
class LatencyHistogram {
 public:
  void Add(int64_t nanos, int64_t count = 1);
  void Merge(const LatencyHistogram& other);
  // All 0 while it is empty. A percentile is the least value that so many do not exceed.
  Latencies Summarize() const;

 private:
  double Percentile(int percent) const;

  std::vector<int64_t> counts_;
  int64_t total_ = 0;
  double sum_ = 0;
  int64_t least_ = INT64_MAX;
  int64_t most_ = 0;
};

// One thread's part of a run. Times are nanoseconds since the run began, and a request is `due`
// when it was to be sent.
class LoadTally {
 public:
  // `length` is how long requests were to arrive for.
  explicit LoadTally(int64_t length) : length_(length) {}

  void AddAnswer(int64_t due, int64_t end);
  void AddFailure(int64_t due, int64_t end, const Status& error);
  void AddUnfinished(int64_t due, int64_t end, int64_t count = 1);
  void Merge(const LoadTally& other);
  // `stop` is when requests did stop arriving.
  LoadResult Summarize(const Load& load, int64_t stop) const;

 private:
  struct Mean {
    double value() const { return count > 0 ? sum / static_cast<double>(count) : 0; }

    double sum = 0;
    int64_t count = 0;
  };

  int64_t length_;
  LatencyHistogram latencies_;
  std::map<absl::StatusCode, LoadFailures> failures_;
  int64_t answered_ = 0;
  int64_t unfinished_ = 0;
  int64_t last_end_ = 0;
  Mean early_;  // The latency of the answers that were due in the first fifth of the run.
  Mean late_;   // And in the last.
};

// When the requests of independent users are due: a Poisson process.
class Arrivals {
 public:
  Arrivals(double per_second, uint64_t seed) : mean_gap_(1e9 / per_second), random_(seed) {}

  // In nanoseconds since the start.
  int64_t Next();

 private:
  double mean_gap_;
  double time_ = 0;
  std::mt19937_64 random_;
};

}  // namespace grapnel
