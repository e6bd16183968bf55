#include "experiments/load.h"

#include <algorithm>
#include <atomic>
#include <barrier>
#include <thread>

#include "base/interrupt.h"
#include "experiments/load_search.h"
#include "tests/expect.h"

namespace grapnel {
namespace {

using Code = absl::StatusCode;

constexpr int64_t kMilli = 1'000'000;
constexpr int64_t kSecond = 1000 * kMilli;

bool Says(const LoadResult& result, const std::string& words) {
  return std::ranges::any_of(result.Caveats(), [&](const std::string& caveat) {
    return caveat.find(words) != std::string::npos;
  });
}

TEST(LatencyHistogramTest, AgreesWithSortingAtEveryScale) {
  std::mt19937_64 random(1);
  for (int bits = 1; bits < 50; bits += 4) {
    std::vector<int64_t> values(1000);
    LatencyHistogram halves[2];
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<int64_t>(random() >> (64 - bits));
      halves[i % 2].Add(values[i]);
    }
    halves[0].Merge(halves[1]);
    std::ranges::sort(values);
    const Latencies got = halves[0].Summarize();
    EXPECT_NEAR(got.p50 * 1000, values[499], values[499] * 0.004);
    EXPECT_NEAR(got.p90 * 1000, values[899], values[899] * 0.004);
    EXPECT_NEAR(got.p99 * 1000, values[989], values[989] * 0.004);
    EXPECT_DOUBLE_EQ(got.max * 1000, values[999]);
  }
}

TEST(LoadTallyTest, AFailureIsNeverAFastRequest) {
  LoadTally tally(kSecond), other(kSecond);
  for (int i = 0; i < 90; ++i) tally.AddAnswer(i * 10 * kMilli, (i + 1) * 10 * kMilli);
  for (int i = 0; i < 500; ++i) other.AddFailure(0, 1, Unavailable("full ", i));
  for (int i = 0; i < 10; ++i) other.AddFailure(0, 2 * kSecond, DeadlineExceeded("late"));
  tally.Merge(other);
  const LoadResult result = tally.Summarize({.clients = 2}, 0);
  EXPECT_EQ(result.errors(), 510);
  EXPECT_EQ(result.failures.at(Code::kUnavailable).example, "full 0");
  EXPECT_EQ(result.requests_per_second, 45);
  EXPECT_NEAR(result.latency.p50, 1e4, 40);
  EXPECT_NEAR(result.latency.p99, 2e6, 8e3);
  EXPECT_FALSE(result.Meets(1e9));
  EXPECT_TRUE(Says(result, "Too few requests for a p99"));
}

// One server that takes 1 ms for each request, first come first served, on a clock of its own.
LoadResult QueueAt(double rate, int64_t length) {
  LoadTally tally(length);
  Arrivals arrivals(rate, 7);
  int64_t free_at = 0;
  for (int64_t due = arrivals.Next(); due < length; due = arrivals.Next()) {
    free_at = std::max(free_at, due) + kMilli;
    tally.AddAnswer(due, free_at);
  }
  return tally.Summarize({.rate = rate}, length);
}

TEST(LoadTallyTest, PoissonArrivalsWaitAsQueueingTheorySays) {
  for (const double busy : {0.3, 0.8}) {
    const LoadResult result = QueueAt(1000 * busy, 200 * kSecond);
    const double mean = 1000 * (1 + busy / (2 * (1 - busy)));  // Pollaczek and Khinchine's.
    EXPECT_NEAR(result.latency.mean, mean, 0.05 * mean);
    EXPECT_NEAR(result.requests_per_second, 1000 * busy, 10);
    EXPECT_TRUE(result.Caveats().empty());
  }
  EXPECT_NE(Arrivals(10, 1).Next(), Arrivals(10, 2).Next());
}

TEST(LoadTallyTest, TellsAGrowingBacklogFromABusyServer) {
  EXPECT_FALSE(QueueAt(950, 10 * kSecond).is_overloaded);
  const LoadResult result = QueueAt(1060, 10 * kSecond);
  EXPECT_TRUE(result.is_overloaded);
  EXPECT_NEAR(result.requests_per_second, 1000, 5);
}

LoadTarget TargetOf(const RequestSender& send, int64_t requests = 1) {
  return {[send] { return send; }, requests, [](int64_t i) { return Str("record ", i); }};
}

Status AwaitCancellation(int64_t, const Cancellation& cancellation) {
  while (cancellation.Check().ok()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return cancellation.Check();
}

TEST(RunLoadTest, ClientsOverlapAndCycleThroughTheRequests) {
  std::barrier together(4);
  std::atomic<int> sent[3] = {};
  const auto send = [&](int64_t request, const Cancellation&) {
    together.arrive_and_wait();
    ++sent[request];
    return request == 2 ? InvalidArgument("no good") : OkStatus();
  };
  const LoadResult result =
      Must(RunLoad(TargetOf(send, 3), {.load = {.clients = 4}, .requests = 60, .warmup = 12}));
  EXPECT_EQ(result.answered, 40);
  EXPECT_EQ(result.errors(), 20);
  EXPECT_EQ(result.failures.at(Code::kInvalidArgument).example, "record 2: no good");
  for (const std::atomic<int>& count : sent) EXPECT_EQ(count, 24);
}

TEST(RunLoadTest, AnOpenLoopSendsItsSeedsArrivalsWhetherOrNotTheyAreAnswered) {
  Arrivals arrivals(100, 5);
  int expected = 0;
  while (arrivals.Next() < 200 * kMilli) ++expected;
  std::atomic<int> begun = 0;
  const auto send = [&](int64_t, const Cancellation& cancellation) {
    ++begun;
    return AwaitCancellation(0, cancellation);
  };
  const LoadResult result = Must(
      RunLoad(TargetOf(send), {.load = {.rate = 100}, .seconds = 0.2, .warmup = 0, .seed = 5}));
  EXPECT_GT(begun, 1);
  EXPECT_NEAR(result.unfinished, expected, begun == expected ? 0 : expected);
  EXPECT_EQ(result.answered + result.errors(), 0);
}

TEST(RunLoadTest, AnOverloadedRunEndsAndCountsTheWaitOfWhatItNeverSent) {
  std::atomic<int> clients = 0;
  const LoadTarget target = {[&] {
    ++clients;
    return AwaitCancellation;
  }};
  const LoadResult result = Must(
      RunLoad(target, {.load = {.rate = 1e8}, .seconds = 0.1, .warmup = 0, .max_in_flight = 3}));
  EXPECT_LE(clients, 3);
  EXPECT_TRUE(result.is_overloaded);
  EXPECT_NEAR(result.unfinished, 1e7, 100);
  EXPECT_GT(result.latency.p50, 5e5);
  EXPECT_TRUE(Says(result, "lower bounds"));
}

TEST(RunLoadTest, FailsWhereEveryRequestDoes) {
  const LoadPlan plan = {.load = {.clients = 2}, .requests = 2, .timeout_seconds = 0.01};
  EXPECT_TRUE(FailsWith(RunLoad(TargetOf(AwaitCancellation), plan).status(),
                        Code::kDeadlineExceeded, "record 0: timed out"));
}

TEST(RunLoadTest, AnInterruptLeavesTheFiguresSoFar) {
  Cancellation interrupt;
  const InterruptScope scope(&interrupt);
  int sent = 0;
  const auto send = [&](int64_t, const Cancellation& cancellation) {
    if (++sent <= 5) return OkStatus();
    interrupt.Cancel();
    return cancellation.Check();
  };
  const LoadResult result =
      Must(RunLoad(TargetOf(send), {.load = {.clients = 1}, .seconds = 1e6, .warmup = 0}));
  EXPECT_TRUE(result.is_interrupted);
  EXPECT_EQ(result.answered, 5);
  EXPECT_EQ(result.errors(), 0);
}

// Each candidate answers `capacity` requests at once in `millis`. Its clock is the runs' lengths.
struct FakeSearch {
  struct Server {
    int capacity;
    double millis;
    double millis_when_fresh = 0;
  };

  LoadSearchResult Run(double max_p99_millis) {
    options.max_p99_micros = 1000 * max_p99_millis;
    options.candidates.resize(servers.size());
    options.seconds_spent = [this] { return spent; };
    options.run = [this](size_t index, const Load& load, double seconds, bool is_fresh) {
      const Server& server = servers[index];
      const double millis = std::max(server.millis, is_fresh ? server.millis_when_fresh : 0) *
                            std::max(1.0, static_cast<double>(load.clients) / server.capacity);
      spent += seconds + start_seconds;
      return LoadResult{.load = load,
                        .answered = 1000,
                        .requests_per_second = 1000 * load.clients / millis,
                        .latency = {.p99 = 1000 * millis}};
    };
    return Must(SearchLoad(options));
  }

  std::vector<Server> servers;
  LoadSearchOptions options;
  double start_seconds = 0;
  double spent = 0;
};

std::pair<size_t, int> WinnerOf(const LoadSearchResult& result) {
  EXPECT_TRUE(result.has_winner && result.trials.back().is_confirmation);
  return {result.trials.back().candidate, result.trials.back().result.load.clients};
}

TEST(SearchLoadTest, TheBudgetDecidesBetweenQuickAndWide) {
  const std::vector<FakeSearch::Server> servers = {{1, 4}, {2, 6}, {4, 9}};
  EXPECT_EQ(WinnerOf(FakeSearch{servers}.Run(5)), std::pair(size_t{0}, 1));
  EXPECT_EQ(WinnerOf(FakeSearch{servers}.Run(8)), std::pair(size_t{1}, 2));
  EXPECT_EQ(WinnerOf(FakeSearch{servers}.Run(1000)), std::pair(size_t{2}, 4));
  EXPECT_FALSE(FakeSearch{servers}.Run(3).has_winner);
}

TEST(SearchLoadTest, BisectsBetweenPowersOfTwo) {
  EXPECT_EQ(WinnerOf(FakeSearch{{{6, 10}}}.Run(10)), std::pair(size_t{0}, 6));
}

TEST(SearchLoadTest, ALuckyTrialDoesNotWin) {
  EXPECT_EQ(WinnerOf(FakeSearch{{{1, 5}, {2, 9, 11}}}.Run(10)), std::pair(size_t{0}, 1));
  EXPECT_FALSE((FakeSearch{{{2, 9, 11}}}.Run(10).has_winner));
}

TEST(SearchLoadTest, KeepsToItsTimeAndToGivenLoads) {
  FakeSearch slow{.servers = std::vector<FakeSearch::Server>(9, {64, 1}), .start_seconds = 4};
  EXPECT_GT(slow.Run(10).untried_candidates, 0);
  EXPECT_LE(slow.spent, slow.options.budget_seconds);
  FakeSearch fixed{{{1, 4}, {4, 9}}, {.loads = {{.clients = 3}}}};
  EXPECT_EQ(WinnerOf(fixed.Run(20)), std::pair(size_t{1}, 3));
}

}  // namespace
}  // namespace grapnel
