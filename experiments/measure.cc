#include "experiments/measure.h"

#include <algorithm>

#include "base/clock.h"
#include "grappler/request_set.h"

namespace grapnel {
namespace {

bool HasEnough(size_t steps, double elapsed_seconds, const MeasureOptions& options) {
  constexpr int kMostSteps = 100'000;
  if (options.steps > 0) return steps >= options.steps;
  // Ten steps give an interval; a slow model has to do with three.
  const int fewest = elapsed_seconds < 10 * options.seconds ? 10 : 3;
  return steps >= kMostSteps || (steps >= fewest && elapsed_seconds >= options.seconds);
}

// As many as last for about a tenth of a second.
int NextBurst(const std::vector<double>& times, const MeasureOptions& options) {
  constexpr double kBurstMicros = 100'000, kMostSteps = 1000;
  if (times.empty()) return 1;
  const double micros = std::min(kBurstMicros, options.seconds * 1e6 / 10);
  const int steps =
      static_cast<int>(std::clamp(micros / std::max(times.back(), 1.0), 1.0, kMostSteps));
  return options.steps > 0 ? std::min<int>(steps, options.steps - times.size()) : steps;
}

// Each node's costs in one step, by name.
std::map<std::string, NodeCost> CostsOf(const RunProfile& profile) {
  std::map<std::string, NodeCost> costs;
  for (const RunProfile::Span& span : profile.spans) {
    NodeCost& cost = costs[span.name];
    cost = {.name = span.name,
            .op = span.op,
            .device = profile.devices[span.device],
            .micros = cost.micros + static_cast<double>(span.op_nanos) / 1000,
            .output_bytes = span.output_bytes};
  }
  return costs;
}

// Reading a trace empties the caches and lets the workers sleep, which doubles a short step's time.
// So many untraced steps undo that. A given number of steps is kept to, since steps may change
// state.
int SettlingSteps(const MeasureOptions& options, double step_micros) {
  constexpr double kSettlingMicros = 10'000, kMostSteps = 20;
  if (options.steps > 0) return 0;
  return static_cast<int>(std::min(kSettlingMicros / std::max(step_micros, 1.0), kMostSteps));
}

Status TraceSteps(Cluster& cluster, int steps, int settling_steps, Measurement& result) {
  std::map<std::string, std::pair<NodeCost, std::vector<double>>> samples;
  for (int i = 0; i < steps; ++i) {
    GN_RETURN_IF_ERROR(cluster.TimeSteps(settling_steps).status());
    RunProfile trace;
    GN_RETURN_IF_ERROR(cluster.TraceStep(trace).status());
    for (auto& [name, cost] : CostsOf(trace)) {
      samples[name].second.push_back(cost.micros);
      samples[name].first = std::move(cost);
    }
    // TensorFlow turns on its log of transfers without waiting, so a trace can lack some.
    if (trace.cost_graph.nodes.size() >= result.profile.cost_graph.nodes.size()) {
      result.profile = std::move(trace);
    }
  }
  for (auto& [name, entry] : samples) {
    entry.first.micros = Median(entry.second);
    result.nodes.push_back(std::move(entry.first));
  }
  std::ranges::stable_sort(result.nodes, std::greater(), &NodeCost::micros);
  GN_ASSIGN_OR_RETURN(const auto peaks, cluster.GetPeakMemoryUsage());
  for (const auto& [device, bytes] : peaks)
    result.peak_memory_bytes = std::max(result.peak_memory_bytes, bytes);
  return OkStatus();
}

Status TimeBursts(Cluster& cluster, const MeasureOptions& options, std::vector<double>& times) {
  for (const int64_t start = NowNanos(); !HasEnough(times.size(), SecondsSince(start), options);) {
    options.progress(Str("timing step ", times.size() + 1));
    GN_ASSIGN_OR_RETURN(const std::vector<double> burst,
                        cluster.TimeSteps(NextBurst(times, options)));
    times.insert(times.end(), burst.begin(), burst.end());
  }
  return OkStatus();
}

// As many as one pass has the steps or the time for.
StatusOr<RequestSample> AffordableSample(Cluster& cluster, const GrapplerItem& item,
                                         const RequestSample& all, const MeasureOptions& options) {
  constexpr int64_t kFewestRequests = 10;
  // A pass may well take longer than usual, since leaving requests out costs accuracy.
  constexpr double kPassShare = 3;
  if (IsPredicting(cluster)) return all.ForPrediction();
  if (options.steps > 0) return all.Thinned(options.steps);
  if (all.size() <= kFewestRequests) return all;
  GN_ASSIGN_OR_RETURN(const double micros, ProbeStepMicros(cluster, item, all));
  const auto count = static_cast<int64_t>(kPassShare * options.seconds * 1e6 / micros);
  return all.Thinned(std::max(count, kFewestRequests));
}

// In whole passes, so that each request counts alike, unless the number of steps is given.
Status TimePasses(Cluster& cluster, const GrapplerItem& item, const RequestSample& sample,
                  const MeasureOptions& options, std::vector<double>& times) {
  if (IsPredicting(cluster)) {
    GN_ASSIGN_OR_RETURN(times, TimeRequests(cluster, item, sample, 0, sample.size()));
    return OkStatus();
  }
  const int warmup_steps = options.warmup_steps.value_or(cluster.NumWarmupSteps());
  GN_RETURN_IF_ERROR(WarmUpShapes(cluster, item, sample, warmup_steps));
  const auto is_within_pass = [&] { return options.steps == 0 && times.size() % sample.size(); };
  for (const int64_t start = NowNanos();
       is_within_pass() || !HasEnough(times.size(), SecondsSince(start), options);) {
    options.progress(Str("timing step ", times.size() + 1));
    GN_ASSIGN_OR_RETURN(const std::vector<double> micros,
                        TimeRequests(cluster, item, sample, std::ssize(times), 1));
    times.push_back(micros[0]);
  }
  return OkStatus();
}

// `times` are of the sample's requests in turn.
RequestTimes TimesByRequest(const GrapplerItem& item, const RequestSample& sample,
                            const std::vector<double>& times) {
  RequestTimes result{sample.Use()};
  std::vector<RequestTime> each;
  for (int64_t position = 0; position < sample.size(); ++position) {
    std::vector<double> own;
    for (size_t step = position; step < times.size(); step += sample.size())
      own.push_back(times[step]);
    const int64_t index = sample[position].index;
    each.push_back({index, item.requests->Name(index), Median(std::move(own))});
    result.mean_micros += each.back().micros / static_cast<double>(sample.size());
  }
  std::ranges::stable_sort(each, {}, &RequestTime::micros);
  result.median = each[each.size() / 2];
  result.slowest = each.back();
  return result;
}

// Steps of different requests are no samples of one time, but whole passes are. Without a few of
// those, the interval has to cover how the requests differ.
Interval MedianOfPasses(const std::vector<double>& times, size_t pass_steps) {
  constexpr size_t kFewestPasses = 3;
  std::vector<double> medians;
  for (auto pass = times.begin(); times.end() - pass >= pass_steps; pass += pass_steps)
    medians.push_back(Median({pass, pass + pass_steps}));
  return MedianInterval(medians.size() < kFewestPasses ? times : medians);
}

// Times the steps, and leaves the cluster with the request to trace.
Status TimeOnRequests(Cluster& cluster, const GrapplerItem& item, const MeasureOptions& options,
                      std::vector<double>& times, Measurement& result) {
  GN_ASSIGN_OR_RETURN(const RequestSample all, RequestSample::Of(item));
  if (item.requests->size() == 1) {
    GN_RETURN_IF_ERROR(WithRequestName(TimeBursts(cluster, options, times), item, 0));
    result.requests = TimesByRequest(item, all, times);
    return OkStatus();
  }
  GN_ASSIGN_OR_RETURN(const RequestSample sample, AffordableSample(cluster, item, all, options));
  GN_RETURN_IF_ERROR(TimePasses(cluster, item, sample, options, times));
  result.requests = TimesByRequest(item, sample, times);

  const RequestSample::Request& largest = all.Largest();
  GN_RETURN_IF_ERROR(FeedRequest(cluster, item, largest));
  Measurement of_largest;
  GN_RETURN_IF_ERROR(WithRequestName(
      TraceSteps(cluster, std::min(options.traced_steps, 1), 0, of_largest), item, largest.index));
  result.peak_memory_bytes = of_largest.peak_memory_bytes;
  int64_t position = 0;
  while (sample[position].index != result.requests->median.index) ++position;
  return FeedRequest(cluster, item, sample[position]);
}

}  // namespace

StatusOr<Measurement> Measure(Cluster& cluster, const GrapplerItem& item,
                              const MeasureOptions& given) {
  MeasureOptions options = given;
  if (!options.progress) options.progress = [](const std::string&) {};
  options.progress("compiling and warming up");
  cluster.EnablePeakMemoryStats();
  cluster.ResetPeakMemoryStats();
  GN_RETURN_IF_ERROR(cluster.Initialize(item));
  // The warm-up runs the first request.
  GN_RETURN_IF_ERROR(
      WithRequestName(cluster.Prepare(item.module, item.feeds, item.fetches), item, 0));

  Measurement result{.runtime = cluster.runtime()};
  std::vector<double> times;
  GN_RETURN_IF_ERROR(item.requests ? TimeOnRequests(cluster, item, options, times, result)
                                   : TimeBursts(cluster, options, times));
  result.timed_steps = static_cast<int>(times.size());
  result.step_micros = MedianOfPasses(times, result.requests ? result.requests->use.used : 1);
  if (result.requests && IsPredicting(cluster)) {
    // A prediction does not vary, and an interval would only show how the requests do.
    const double micros = result.requests->median.micros;
    result.step_micros = {micros, micros, micros};
  }
  options.progress("tracing");
  const int settling_steps = SettlingSteps(options, result.step_micros.estimate);
  GN_RETURN_IF_ERROR(TraceSteps(cluster, options.traced_steps, settling_steps, result));
  return result;
}

StatusOr<GrapplerItem> TracedItem(const GrapplerItem& item, const Measurement& measurement) {
  return WithOnlyRequest(item, measurement.requests ? measurement.requests->median.index : 0);
}

}  // namespace grapnel
