#include "experiments/step_timing.h"

#include <algorithm>
#include <array>

#include "base/statistics.h"

namespace grapnel {
namespace {

using Storage = Workload::Storage;

constexpr size_t kLeastSteps = 3;
constexpr double kWarmUpMicros = 10'000;
constexpr double kTimedMicros = 10'000;
// Its threads sleep and wake, and so feel each neighbour on the host for a tenth of a second.
constexpr double kTimedMicrosInTensorFlow = 120'000;

StatusOr<std::vector<double>> TimeSteps(Cluster& cluster, double micros, size_t least) {
  std::vector<double> steps;
  for (double spent = 0; spent < micros || steps.size() < least;) {
    // In bursts, between which another process's threads may fall asleep.
    const size_t count = std::max(least, steps.size() / 2);
    GN_ASSIGN_OR_RETURN(const std::vector<double> burst,
                        cluster.TimeSteps(static_cast<int>(count)));
    for (const double step : burst) spent += std::max(steps.emplace_back(step), 1.0);
  }
  return steps;
}

double Untraced(const StepTiming::Node& node, const StepOverheads& overheads) {
  return std::max(node.micros - node.runs * overheads.tracing_micros, node.micros / 4);
}

bool HasKernel(const Workload::Op& op) {
  return op.storage == Storage::kComputed && op.work.kind != WorkKind::kNone;
}

}  // namespace

StatusOr<StepTiming> TimeStep(Cluster& cluster) {
  const bool is_tensorflow = cluster.runtime().name == "tensorflow";
  const double micros = is_tensorflow ? kTimedMicrosInTensorFlow : kTimedMicros;
  GN_RETURN_IF_ERROR(cluster.Step(nullptr).status());  // Packs the weights.
  GN_RETURN_IF_ERROR(TimeSteps(cluster, kWarmUpMicros, 1).status());
  GN_ASSIGN_OR_RETURN(std::vector<double> steps, TimeSteps(cluster, micros, kLeastSteps));
  StepTiming timing{std::max(Median(std::move(steps)), kLeastMicros)};
  std::map<std::string, std::array<double, kLeastSteps>> traces;
  for (size_t i = 0; i < kLeastSteps; ++i) {
    RunProfile profile;
    GN_RETURN_IF_ERROR(cluster.TraceStep(profile).status());
    // The cost graph also has the nodes of the init ops.
    for (const RunProfile::Span& span : profile.spans) {
      if (span.node == CostNode::kAbsent) continue;
      const CostNode& traced = profile.cost_graph.nodes[span.node];
      timing.nodes[traced.name] = {.runs = std::max(static_cast<double>(traced.runs), 1.0),
                                   .kept_bytes = traced.persistent_bytes};
      traces[traced.name][i] = static_cast<double>(traced.nanos) / 1e3;
    }
  }
  // A trace only adds to grapnel's times. Many of TensorFlow's hold a wait for a sleeping thread,
  // and their least would leave that time to the steady kernels.
  for (auto& [name, times] : traces) {
    std::ranges::sort(times);
    timing.nodes[name].micros = times[is_tensorflow ? kLeastSteps / 2 : 0];
  }
  return timing;
}

StatusOr<StepTiming> TimeItem(const ClusterFactory& factory, const StatusOr<GrapplerItem>& item,
                              const PassSettings& passes) {
  GN_RETURN_IF_ERROR(item.status());
  GN_ASSIGN_OR_RETURN(const auto cluster, StartCluster(factory, *item, passes));
  return TimeStep(*cluster);
}

TimedGraph SampleKernels(const Workload& workload, const StepTiming& timing,
                         const StepOverheads& overheads) {
  const std::vector<Workload::Op>& ops = workload.ops;
  double total = 0;
  for (const auto& [name, node] : timing.nodes) total += Untraced(node, overheads);
  std::vector<std::optional<double>> traced(ops.size());  // By kernel.
  std::vector<bool> is_split(ops.size());  // The runtime has fused less than the workload.
  for (size_t i = 0; i < ops.size(); ++i) {
    const auto found = timing.nodes.find(ops[i].name);
    if (found == timing.nodes.end()) continue;
    const double micros = Untraced(found->second, overheads);
    const size_t kernel = ops[i].fused_into.value_or(i);
    is_split[kernel] = std::exchange(traced[kernel], micros).has_value();
    // No prediction has a time for these, so their readers bear it.
    if (ops[i].storage != Storage::kComputed) total -= micros;
  }
  const double scale =
      std::max(timing.step_micros - overheads.step_micros, timing.step_micros / 10) /
      std::max(total, kLeastMicros);
  // The runtime has then fused more than the workload, and a time is that of several ops.
  const auto is_missing = [&](Value input) {
    const int source = workload.buffer(input).node;
    return !traced[source] && HasKernel(ops[source]);
  };
  TimedGraph graph;
  const std::vector<KernelCall> calls = DescribeKernels(workload);
  for (size_t i = 0; i < ops.size(); ++i) {
    const Workload::Op& op = ops[i];
    if (op.storage != Storage::kComputed || op.runs == 0 || op.fused_into || is_split[i]) continue;
    if ((!traced[i] && HasKernel(op)) || std::ranges::any_of(op.inputs, is_missing)) continue;
    // The blocks' first ops read feeds that share memory, which no model's do.
    if (op.node->Is("Neg") && ops[op.inputs[0].node].storage == Storage::kFed) continue;
    graph.samples.push_back(
        {calls[i], std::max(traced[i].value_or(0) * scale / op.runs, kLeastMicros)});
    graph.runs.push_back(op.runs);
  }
  return graph;
}

}  // namespace grapnel
