#include "experiments/load_prediction.h"

#include "gtest/gtest.h"

namespace grapnel {
namespace {

// So long that waking threads counts for nothing.
constexpr double kSecond = 1e6;

// A step takes a second on one thread, and a tenth of that more for each further row.
QueueModel Server(int cores, int threads, int concurrency, double speedup = 1) {
  return {.step_time =
              [=](int, int64_t rows) {
                const double micros = kSecond * (0.9 + 0.1 * static_cast<double>(rows));
                return LoneStepTime{micros / speedup, micros};
              },
          .cores = cores,
          .threads = threads,
          .concurrency = concurrency};
}

QueueModel Batching(int64_t rows, double timeout_micros, int64_t batches = 1000) {
  QueueModel model = Server(/*cores=*/0, 1, 1);
  model.requests = {{.form = 0}};
  model.max_batch_rows = rows;
  model.batch_timeout_micros = timeout_micros;
  model.max_enqueued_batches = batches;
  return model;
}

LoadResult Under(const QueueModel& model, Load load, uint64_t seed = 0) {
  return PredictLoad(model, {.load = load, .seed = seed}).value().result;
}

TEST(PredictLoad, ClientsShareTheCores) {
  const QueueModel model = Server(/*cores=*/4, /*threads=*/4, /*concurrency=*/4, /*speedup=*/2.5);
  EXPECT_NEAR(Under(model, {.clients = 1}).requests_per_second, 2.5, 0.01);
  // Each has two cores, for the four fifths of its work that threads share.
  EXPECT_NEAR(Under(model, {.clients = 2}).latency.p99 / kSecond, 0.6, 0.01);
  EXPECT_NEAR(Under(model, {.clients = 4}).requests_per_second, 4, 0.01);
  EXPECT_NEAR(Under(model, {.clients = 12}).latency.p99 / kSecond, 3, 0.02);
  EXPECT_NEAR(Under(Server(4, 4, 8, 2.5), {.clients = 8}).requests_per_second, 4, 0.01);
}

TEST(PredictLoad, SlowSpellsMakeTheTail) {
  for (const double speedup : {1e2, 1e5}) {
    QueueModel model = Server(/*cores=*/2, /*threads=*/2, /*concurrency=*/1, speedup);
    model.slowdowns.assign(100, 1);
    std::fill_n(model.slowdowns.begin() + 50, 10, 2);
    const LoadResult result = Under(model, {.clients = 1});
    EXPECT_NEAR(result.latency.p50 * speedup / kSecond, 1, 0.02);
    EXPECT_NEAR(result.latency.p99 * speedup / kSecond, 2, 0.04);
  }
}

TEST(PredictLoad, MemoryAndClockBoundABusyMachine) {
  QueueModel model = Server(8, 1, 8);
  model.boost = 1.25;
  EXPECT_NEAR(Under(model, {.clients = 1}).requests_per_second, 1, 0.01);
  EXPECT_NEAR(Under(model, {.clients = 8}).requests_per_second, 8 / 1.25, 0.01);
  model.step_time = [](int, int64_t) { return LoneStepTime{kSecond, kSecond, kSecond / 4}; };
  EXPECT_NEAR(Under(model, {.clients = 8}).requests_per_second, 4, 0.01);
}

TEST(PredictLoad, RandomArrivalsWaitAsTheoryHasIt) {
  // Pollaczek and Khinchine: an M/D/1 queue's mean wait is rho / (2 (1 - rho)) steps.
  for (const double rho : {0.3, 0.7}) {
    const LoadResult result = Under(Server(0, 1, 4), {.rate = rho});
    EXPECT_NEAR(result.latency.mean / kSecond / (1 + rho / (2 * (1 - rho))), 1, 0.03);
    EXPECT_NEAR(result.requests_per_second / rho, 1, 0.02);
    EXPECT_FALSE(result.is_overloaded);
  }
  const LoadResult overloaded = Under(Server(0, 1, 1), {.rate = 1.2});
  EXPECT_TRUE(overloaded.is_overloaded);
  EXPECT_NEAR(overloaded.requests_per_second, 1, 0.03);
}

TEST(PredictLoad, TheSeedChoosesTheArrivals) {
  const auto mean = [](uint64_t seed) {
    return Under(Server(1, 1, 1), {.rate = 0.5}, seed).latency.mean;
  };
  EXPECT_EQ(mean(1), mean(1));
  EXPECT_NE(mean(1), mean(2));
}

TEST(PredictLoad, BatchesFillOrWaitTheirTime) {
  const PredictedLoad full = PredictLoad(Batching(4, 0), {.load = {.clients = 16}}).value();
  EXPECT_NEAR(full.requests_per_step, 4, 0.01);
  EXPECT_NEAR(full.result.requests_per_second, 4 / 1.3, 0.01);
  EXPECT_NEAR(Under(Batching(4, kSecond), {.clients = 2}).latency.p99 / kSecond, 2.1, 0.02);

  QueueModel unlike = Batching(4, 0);
  unlike.requests = {{.form = QueueModel::kAlone}};
  EXPECT_EQ(PredictLoad(unlike, {.load = {.clients = 16}}).value().requests_per_step, 1);
}

TEST(PredictLoad, AFullQueueRefusesRequests) {
  for (const Load load : {Load{.rate = 10}, Load{.clients = 50}}) {
    const LoadResult result = Under(Batching(2, 0, /*batches=*/2), load);
    EXPECT_GT(result.errors(), 0);
    EXPECT_NEAR(result.requests_per_second, 2 / 1.1, 0.02);
  }
}

TEST(PredictLoad, EndsForAnyTimes) {
  for (const double micros : {0.0, 1e30}) {
    QueueModel model = Server(2, 2, 2);
    model.step_time = [=](int, int64_t) { return LoneStepTime{micros, micros}; };
    for (const Load load : {Load{.rate = 1e-3}, Load{.rate = 1e8}, Load{.clients = 1000}})
      EXPECT_GT(Under(model, load).answered, 0);
  }
  QueueModel failing = Server(1, 1, 1);
  failing.step_time = [](int, int64_t) { return ResourceExhausted("too large"); };
  EXPECT_TRUE(absl::IsResourceExhausted(PredictLoad(failing, {.load = {.clients = 1}}).status()));
}

}  // namespace
}  // namespace grapnel
