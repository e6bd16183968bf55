#include "workflows/simulate_load.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "clusters/virtual_cluster.h"
#include "engine/callable.h"
#include "experiments/load_prediction.h"
#include "proto/device.pb.h"
#include "session/serving/batched_step.h"
#include "workflows/load_bench.h"
#include "workflows/setup.h"
#include "workflows/simulate.h"

namespace grapnel::workflows {
namespace {

// A member of Prediction: its time, or one end of its interval.
using Estimate = double Prediction::*;

// The feeds with so many rows, which repeat their own.
StatusOr<Feeds> WithRows(Feeds feeds, int64_t rows) {
  for (Feed& feed : feeds) {
    const Tensor& own = feed.value;
    Shape shape = own.shape();
    shape[0] = rows;
    GN_ASSIGN_OR_RETURN(Tensor joined, Tensor::Allocate(own.dtype(), shape));
    for (int64_t done = 0; done < joined.size(); done += own.size()) {
      CopyElements(own.dtype(), own.data(), joined.mutable_data() + done * SizeOf(own.dtype()),
                   std::min(own.size(), joined.size() - done));
    }
    feed.value = std::move(joined);
  }
  return feeds;
}

// Predicts each size of step once. Between powers of two, the time of a batch is interpolated.
class StepTimes {
 public:
  StepTimes(VirtualCluster& cluster, const GrapplerItem& item, const RequestSample& sample,
            const QueueModel& model, const Scenario& scenario)
      : cluster_(cluster), item_(item), sample_(sample), model_(model), scenario_(scenario) {}

  StatusOr<LoneStepTime> Of(Estimate estimate, int request, int64_t rows) {
    const int64_t own = model_.requests[request].rows;
    const int64_t below = std::max<int64_t>(std::bit_floor<uint64_t>(rows), own);
    GN_ASSIGN_OR_RETURN(LoneStepTime time, At(estimate, request, below));
    if (rows == below) return time;
    const int64_t above = std::min<int64_t>(std::bit_ceil<uint64_t>(rows), model_.max_batch_rows);
    GN_ASSIGN_OR_RETURN(const LoneStepTime next, At(estimate, request, above));
    const double share = static_cast<double>(rows - below) / static_cast<double>(above - below);
    for (const auto part :
         {&LoneStepTime::micros, &LoneStepTime::one_thread_micros, &LoneStepTime::memory_micros}) {
      time.*part = std::lerp(time.*part, next.*part, share);
    }
    return time;
  }

 private:
  struct Predicted {
    Prediction usual;
    double one_thread_share = 1;  // Of its time.
    double memory_share = 0;
  };

  StatusOr<LoneStepTime> At(Estimate estimate, int request, int64_t rows) {
    const std::pair key(ShapesKey(sample_[request].feeds), rows);
    auto known = known_.find(key);
    if (known == known_.end()) {
      GN_ASSIGN_OR_RETURN(Predicted predicted, Predict(request, rows));
      known = known_.emplace(key, std::move(predicted)).first;
    }
    const auto& [usual, one_thread_share, memory_share] = known->second;
    const double micros = usual.*estimate;
    return LoneStepTime{micros, micros * one_thread_share, micros * memory_share};
  }

  StatusOr<Predicted> Predict(int request, int64_t rows) {
    scenario_.progress(Str("simulating a step of ", rows, rows == 1 ? " row" : " rows"));
    Feeds feeds = sample_[request].feeds;
    if (rows != model_.requests[request].rows) {
      GN_ASSIGN_OR_RETURN(feeds, WithRows(std::move(feeds), rows));
    }
    GN_RETURN_IF_ERROR(cluster_.Prepare(item_.module, feeds, item_.fetches));
    Predicted predicted{cluster_.prediction()};
    GN_RETURN_IF_ERROR(WithContext(predicted.usual.CheckFits(), "a step of ", rows, " rows"));
    const double micros = predicted.usual.micros;
    if (model_.cores == 0 || micros <= 0) return predicted;
    GN_ASSIGN_OR_RETURN(const Prediction on_one, cluster_.PredictOn(/*threads=*/1));
    GN_ASSIGN_OR_RETURN(const Prediction on_all, cluster_.PredictOn(model_.cores));
    predicted.one_thread_share = on_one.micros / micros;
    for (const Prediction::NodeRun& run : on_all.nodes)
      predicted.memory_share += std::min(run.cost.memory, run.cost.total) / micros;
    return predicted;
  }

  VirtualCluster& cluster_;
  const GrapplerItem& item_;
  const RequestSample& sample_;
  const QueueModel& model_;
  const Scenario& scenario_;
  std::map<std::pair<std::string, int64_t>, Predicted> known_;
};

StatusOr<ServingSettings> SettingsOf(const VirtualCluster& cluster, const Setup& setup,
                                     const GrapplerItem& item, const LoadTestOptions& options,
                                     std::vector<std::string>& notes) {
  ServingSettings settings{.concurrency = options.concurrency};
  if (!options.batching.empty()) {
    GN_ASSIGN_OR_RETURN(settings.batching, ReadBatchingParameters(options.batching));
    if (!settings.batching->caveat.empty()) notes.push_back(settings.batching->caveat);
    if (settings.concurrency == 0) settings.concurrency = settings.batching->num_batch_threads;
    const std::string obstacle =
        RequestQueue({.batching = settings.batching}).Add(item, nullptr).why_unbatched;
    if (!obstacle.empty()) {
      notes.push_back(Str("No requests are batched, since ", obstacle, "."));
      settings.batching.reset();
    }
  }
  const Machine::Device& device = cluster.machine().devices[cluster.machine().DefaultDevice()];
  const int cores = device.is_host() ? device.profile->cores() : 1;
  if (settings.concurrency == 0) settings.concurrency = cores;
  settings.threads = setup.config().intra_op_parallelism_threads();
  if (setup.scenario().runtime.threads > 0) settings.threads = setup.scenario().runtime.threads;
  if (settings.threads <= 0) settings.threads = cores;
  return settings;
}

QueueModel ModelOf(const Machine& machine, const ServingSettings& settings,
                   const RequestSample& sample) {
  QueueModel model{
      .requests = {}, .threads = settings.threads, .concurrency = settings.concurrency};
  if (const Machine::Device& device = machine.devices[machine.DefaultDevice()]; device.is_host()) {
    model.cores = device.profile->cores();
    model.slowdowns = {device.profile->slowdowns().begin(), device.profile->slowdowns().end()};
    model.boost = std::max(device.profile->boost_clock_ghz() / device.profile->clock_ghz(), 1.0);
  }
  if (const auto& batching = settings.batching) {
    model.max_batch_rows = batching->max_batch_size;
    model.batch_timeout_micros = static_cast<double>(batching->batch_timeout_micros);
    model.max_enqueued_batches = batching->max_enqueued_batches;
  }
  std::map<BatchedStep::Form, int> forms;
  for (int64_t i = 0; i < sample.size(); ++i) {
    const std::vector<Tensor> values = ValuesOf(sample[i].feeds);
    const BatchedStep::Form form = BatchedStep::FormOf(values);
    QueueModel::Request& request = model.requests.emplace_back();
    if (!form.empty())
      request = {forms.emplace(form, forms.size()).first->second, values[0].dim(0)};
  }
  return model;
}

}  // namespace

StatusOr<SimulateLoadResult> SimulateLoad(const SimulateLoadRequest& request) {
  const LoadTestOptions& options = request.load;
  GN_ASSIGN_OR_RETURN(const std::vector<Load> loads, LoadsOf(options));
  GN_REQUIRE(!loads.empty(),
             "`concurrency` and `batching` are for a load; give `clients` or `rate`");
  GN_REQUIRE(!options.seconds && options.name.empty(),
             "a predicted load has no `seconds` and no `name`");
  Scenario scenario = request.scenario;
  scenario.cluster.simulate = true;
  GN_ASSIGN_OR_RETURN(const Setup setup, Setup::Create(std::move(scenario)));
  GN_ASSIGN_OR_RETURN(const auto cluster, setup.NewVirtualCluster());
  GN_REQUIRE(cluster->simulation_options().data_parallel.replicas == 1,
             "`replicas` are of a training step, and take no load");
  GN_ASSIGN_OR_RETURN(const Subject subject, setup.Load());
  const GrapplerItem& item = subject.built.item;
  GN_RETURN_IF_ERROR(cluster->Initialize(item));

  SimulateLoadResult result{.device = cluster->machine().name};
  LoadTestResult& test = result.test = {.assumptions = subject.built.assumptions,
                                        .runtime = cluster->runtime(),
                                        .price = request.price};
  GN_ASSIGN_OR_RETURN(const ServingSettings settings,
                      SettingsOf(*cluster, setup, item, options, test.notes));
  GN_REQUIRE(!settings.batching || cluster->simulation_options().measured.empty(),
             "`costs` are the times of one batch size, so they exclude `batching`");
  GN_ASSIGN_OR_RETURN(const RequestSample all, RequestSample::Of(item));
  const RequestSample sample = all.ForPrediction();
  if (const RequestUse use = sample.Use(); use.used < use.total) {
    test.notes.push_back(Str("The requests are ", use.used, " of the ", use.total,
                             ", whose sizes are spread as those of all are."));
  }
  QueueModel model = ModelOf(cluster->machine(), settings, sample);
  StepTimes times(*cluster, item, sample, model, setup.scenario());
  for (const Load& load : loads) {
    LoadPlan plan{.load = load, .seed = setup.scenario().step.seed};
    plan.max_in_flight = MaxInFlight(options, settings, std::max(model.cores, 1));
    const auto predict = [&](Estimate estimate) {
      model.step_time = std::bind_front(&StepTimes::Of, &times, estimate);
      return PredictLoad(model, plan);
    };
    GN_ASSIGN_OR_RETURN(const PredictedLoad usual, predict(&Prediction::micros));
    GN_ASSIGN_OR_RETURN(const PredictedLoad fast, predict(&Prediction::low_micros));
    GN_ASSIGN_OR_RETURN(const PredictedLoad slow, predict(&Prediction::high_micros));
    test.rows.push_back({settings, usual.result, usual.requests_per_step});
    result.bounds.push_back({fast.result, slow.result});
  }
  NoteBasis(setup, *cluster, test.assumptions);
  test.notes.emplace_back(
      model.slowdowns.empty()
          ? "The p99 is a lower bound: equal steps take equal times here."
          : "The p99 is a lower bound: steps vary only as the machine did while it was calibrated. "
            "On a shared CPU, the real one has often been nearly twice as long.");
  return result;
}

}  // namespace grapnel::workflows
