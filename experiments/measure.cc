#include "experiments/measure.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "base/clock.h"

namespace grapnel {
namespace {

bool HasEnough(int steps, double elapsed_seconds, const MeasureOptions& options) {
  constexpr int kMostSteps = 100'000;
  if (options.steps > 0) return steps >= options.steps;
  // Ten steps give an interval; a slow model has to do with three.
  const int fewest = elapsed_seconds < 10 * options.seconds ? 10 : 3;
  return steps >= kMostSteps || (steps >= fewest && elapsed_seconds >= options.seconds);
}

// Each node's costs in one step, by name.
std::map<std::string, NodeCost> CostsOf(const proto::StepStats& step) {
  std::map<std::string, NodeCost> costs;
  for (const proto::DeviceStepStats& device : step.dev_stats()) {
    for (const proto::NodeExecStats& stats : device.node_stats()) {
      const absl::string_view call =
          absl::StripPrefix(stats.timeline_label(), stats.node_name() + " = ");
      NodeCost& cost = costs[stats.node_name()];
      cost.name = stats.node_name();
      cost.op = std::string(call.substr(0, call.find('(')));
      cost.device = device.device();
      cost.micros +=
          static_cast<double>(stats.op_end_rel_nanos() - stats.op_start_rel_nanos()) / 1000;
      cost.output_bytes = 0;
      for (const proto::NodeOutput& output : stats.output()) {
        cost.output_bytes += output.tensor_description().allocation_description().requested_bytes();
      }
    }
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
    for (int j = 0; j < settling_steps; ++j) GN_RETURN_IF_ERROR(cluster.Step(nullptr).status());
    proto::RunMetadata trace;
    GN_RETURN_IF_ERROR(cluster.Step(&trace).status());
    for (auto& [name, cost] : CostsOf(trace.step_stats())) {
      samples[name].second.push_back(cost.micros);
      samples[name].first = std::move(cost);
    }
    // TensorFlow turns on its log of transfers without waiting, so a trace can lack some.
    if (trace.cost_graph().node_size() >= result.metadata.cost_graph().node_size()) {
      result.metadata = std::move(trace);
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

}  // namespace

StatusOr<Measurement> Measure(Cluster& cluster, const GrapplerItem& item,
                              const MeasureOptions& options) {
  const Progress progress = options.progress ? options.progress : [](const std::string&) {};
  progress("compiling and warming up");
  cluster.EnablePeakMemoryStats();
  GN_RETURN_IF_ERROR(cluster.Initialize(item));
  GN_RETURN_IF_ERROR(cluster.Prepare(item.module, item.feeds, item.fetches));

  Measurement result;
  std::vector<double> times;
  for (const int64_t start = NowNanos();
       !HasEnough(result.timed_steps, SecondsSince(start), options); ++result.timed_steps) {
    progress(Str("timing step ", result.timed_steps + 1));
    GN_ASSIGN_OR_RETURN(const StepResult step, cluster.Step(nullptr));
    times.push_back(step.micros);
  }
  result.step_micros = MedianInterval(std::move(times));
  progress("tracing");
  const int settling_steps = SettlingSteps(options, result.step_micros.estimate);
  GN_RETURN_IF_ERROR(TraceSteps(cluster, options.traced_steps, settling_steps, result));
  return result;
}

}  // namespace grapnel
