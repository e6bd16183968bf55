// How far the queueing model is from `load` on this machine, when it is given measured step times.
// Each load's step times are taken just before it, and the machine's slowdowns at the start.
//
//   load_model MODEL SECONDS
#include <cmath>
#include <cstdio>
#include <map>

#include "absl/strings/numbers.h"
#include "base/statistics.h"
#include "base/thread_pool.h"
#include "benchmarks/or_exit.h"
#include "experiments/calibrate.h"
#include "experiments/load_prediction.h"
#include "workflows/load.h"
#include "workflows/load_bench.h"
#include "workflows/setup.h"

namespace grapnel {
namespace {

constexpr int64_t kMaxBatch = 4;
constexpr double kCalibrationSeconds = 20;
constexpr double kSecondsForStepTime = 0.3;

// Steps of each size, on one thread and on all, that stay prepared.
class StepTimer {
 public:
  explicit StepTimer(workflows::Scenario scenario) : scenario_(std::move(scenario)) {}

  double Micros(int64_t rows, int threads) {
    std::unique_ptr<Cluster>& cluster = clusters_[{rows, threads}];
    if (!cluster) {
      scenario_.step.batch = rows;
      scenario_.runtime.threads = threads;
      const auto setup = OrExit(workflows::Setup::Create(scenario_));
      const GrapplerItem item = OrExit(setup.Load()).built.item;
      cluster = OrExit(setup.NewCluster());
      OrExit(cluster->Initialize(item));
      OrExit(cluster->Prepare(item.module, item.feeds, item.fetches));
    }
    std::vector<double> times;
    for (double spent = 0; spent < kSecondsForStepTime * 1e6; spent += times.back())
      times.push_back(OrExit(cluster->Step(nullptr)).micros);
    return Median(times);
  }

  // Linear between one row and the most.
  decltype(QueueModel::step_time) Take(int threads, int64_t most_rows) {
    const auto at = [&](int64_t rows) {
      return LoneStepTime{Micros(rows, threads), Micros(rows, 1)};
    };
    const LoneStepTime one = at(1), most = most_rows > 1 ? at(most_rows) : one;
    return [one, most](int, int64_t rows) {
      const double share = static_cast<double>(rows - 1) / (kMaxBatch - 1);
      return LoneStepTime{std::lerp(one.micros, most.micros, share),
                          std::lerp(one.one_thread_micros, most.one_thread_micros, share)};
    };
  }

 private:
  workflows::Scenario scenario_;
  std::map<std::pair<int64_t, int>, std::unique_ptr<Cluster>> clusters_;
};

Status Run(const std::vector<std::string>& words) {
  double seconds = 0;
  GN_REQUIRE(words.size() == 2 && absl::SimpleAtod(words[1], &seconds) && seconds > 0,
             "usage: load_model MODEL SECONDS");
  const int cores = AvailableCores();
  const workflows::Scenario scenario{.model = {words[0]}};
  GN_ASSIGN_OR_RETURN(const auto setup, workflows::Setup::Create(scenario));
  GN_ASSIGN_OR_RETURN(const workflows::Subject subject, setup.Load());
  GN_ASSIGN_OR_RETURN(auto bench, workflows::LoadBench::ForItem(setup, subject.built.item, {}));
  StepTimer timer(scenario);
  GN_ASSIGN_OR_RETURN(const Calibration calibration,
                      Calibrate([&] { return setup.NewCluster(); }, {kCalibrationSeconds}));
  const auto& slowdowns = calibration.profile.slowdowns();

  const workflows::ServingSettings usual{.threads = cores, .concurrency = cores};
  const workflows::ServingSettings in_turn{.threads = cores, .concurrency = 1};
  workflows::ServingSettings batched = in_turn;
  batched.batching = BatchingOptions{.max_batch_size = kMaxBatch};
  const double capacity = cores * 1e6 / timer.Micros(1, 1);
  const std::pair<workflows::ServingSettings, Load> trials[] = {
      {usual, {.clients = 1}},           {usual, {.clients = cores}},
      {usual, {.clients = 4 * cores}},   {usual, {.rate = 0.3 * capacity}},
      {usual, {.rate = 0.6 * capacity}}, {in_turn, {.clients = 4}},
      {batched, {.clients = 8}},         {batched, {.rate = 0.5 * capacity}}};
  for (const auto& [settings, load] : trials) {
    if (settings.batching && !bench.WhyUnbatched().empty()) continue;
    QueueModel model{.requests = {{.form = 0}},
                     .cores = cores,
                     .threads = settings.threads,
                     .slowdowns = {slowdowns.begin(), slowdowns.end()},
                     .concurrency = settings.concurrency};
    if (settings.batching) {
      model.max_batch_rows = settings.batching->max_batch_size;
      model.max_enqueued_batches = settings.batching->max_enqueued_batches;
    }
    model.step_time = timer.Take(settings.threads, model.max_batch_rows);
    GN_ASSIGN_OR_RETURN(const workflows::LoadRow run, bench.Run(settings, load, seconds));
    GN_ASSIGN_OR_RETURN(
        const PredictedLoad predicted,
        PredictLoad(model, {.load = load, .max_in_flight = MaxInFlight({}, settings, cores)}));
    const LoadResult &real = run.result, &guess = predicted.result;
    const auto error = [](double a, double b) { return 100 * (a / b - 1); };
    std::printf(
        "%-20s concurrency %d%s: %.0f/s %+.0f%%, p50 %.0f us %+.0f%%, p99 %.0f us %+.0f%%, "
        "%.1f a step for %.1f\n",
        load.ToString().c_str(), settings.concurrency, settings.batching ? ", batched" : "",
        real.requests_per_second, error(guess.requests_per_second, real.requests_per_second),
        real.latency.p50, error(guess.latency.p50, real.latency.p50), real.latency.p99,
        error(guess.latency.p99, real.latency.p99), predicted.requests_per_step,
        run.requests_per_step);
  }
  return OkStatus();
}

}  // namespace
}  // namespace grapnel

int main(int argc, char** argv) { grapnel::OrExit(grapnel::Run({argv + 1, argv + argc})); }
