// The `memory` pass: lowers a training step's peak by recomputation, by ordering its nodes, and by
// swapping.
#include <algorithm>

#include "absl/strings/match.h"
#include "optimizers/passes/devices.h"
#include "optimizers/passes/passes.h"
#include "optimizers/passes/training_step.h"

namespace grapnel {
namespace {

constexpr double kMinScheduleGain = 0.1;

// Plays the step in its usual order or, where eager, runs each node that frees memory as soon as it
// is ready.
class Schedule {
 public:
  Schedule(const TrainingStep& step, bool is_eager)
      : step_(step),
        graph_(step.scope.graph()),
        is_eager_(is_eager),
        bytes_(graph_.id_limit()),
        waits_(graph_.id_limit()),
        readers_(graph_.id_limit()),
        has_run_(graph_.id_limit()) {
    for (const NodeId id : step.order) {
      bytes_[id] = step.Bytes(id);
      waits_[id] = static_cast<int>(SourcesOf(graph_.node(id)).size());
      readers_[id] = static_cast<int>(graph_.uses(id).size()) + step.scope.IsPreserved(id);
    }
    for (const NodeId id : step.order) {
      if (SourcesOf(graph_.node(id)).empty()) Run(id);
    }
    for (const NodeId id : step.order) {
      RunEagerNodes();
      if (has_run_[id]) continue;
      if (bytes_[id] >= kLargeValueBytes) Precede(id);
      Run(id);
    }
  }

  double peak_bytes() const { return peak_bytes_; }
  // Each a node, and one that it must wait for to bring this order about.
  const std::vector<std::pair<NodeId, NodeId>>& edges() const { return edges_; }

 private:
  void Run(NodeId id) {
    has_run_[id] = true;
    live_bytes_ += bytes_[id];
    peak_bytes_ = std::max(peak_bytes_, live_bytes_);
    if (readers_[id] == 0) live_bytes_ -= bytes_[id];
    for (const Value input : graph_.node(id).inputs) {
      if (--readers_[input.node] == 0) live_bytes_ -= bytes_[input.node];
      if (readers_[input.node] != 1 || bytes_[input.node] < kLargeValueBytes) continue;
      for (const Use use : graph_.uses(input.node)) candidates_.push_back(use.node);
    }
    ForEachReader(graph_, id, [&](NodeId reader) {
      if (--waits_[reader] == 0) candidates_.push_back(reader);
    });
  }

  void RunEagerNodes() {
    while (is_eager_ && !candidates_.empty()) {
      const NodeId id = candidates_.back();
      candidates_.pop_back();
      const Node& node = graph_.node(id);
      if (has_run_[id] || waits_[id] > 0 || !step_.demand.IsUnconditional(id) ||
          step_.scope.effects().Writes(node) || node.Has(kRandom)) {
        continue;
      }
      double freed = 0, largest = 0;
      for (const Value input : node.inputs) {
        largest = std::max(largest, bytes_[input.node]);
        if (readers_[input.node] == 1) freed += bytes_[input.node];
      }
      if (bytes_[id] >= kLargeValueBytes && bytes_[id] > freed && 2 * bytes_[id] > largest)
        continue;
      if (largest >= kLargeValueBytes) advanced_.push_back(id);
      Run(id);
    }
  }

  void Precede(NodeId id) {
    if (!step_.demand.IsUnconditional(id)) return;
    for (const NodeId early : std::exchange(advanced_, {})) {
      if (step_.demand.RunsIn(early, step_.demand.Of(id))) edges_.emplace_back(id, early);
    }
  }

  const TrainingStep& step_;
  const Graph& graph_;
  const bool is_eager_;
  std::vector<double> bytes_;
  std::vector<int> waits_;    // Edges into a node whose sources have yet to run.
  std::vector<int> readers_;  // Reads of a node that have yet to happen.
  std::vector<bool> has_run_;
  std::vector<NodeId> candidates_;
  std::vector<NodeId> advanced_;  // Run early, and not yet waited for.
  std::vector<std::pair<NodeId, NodeId>> edges_;
  double live_bytes_ = 0;
  double peak_bytes_ = 0;
};

Status FreeMemoryFirst(const TrainingStep& step) {
  const Schedule usual(step, false), eager(step, true);
  if (eager.peak_bytes() > (1 - kMinScheduleGain) * usual.peak_bytes()) return OkStatus();
  for (const auto& [id, early] : eager.edges()) {
    if (step.scope.Admit("free_memory_first", id)) step.scope.graph().AddControl(id, early);
  }
  return OkStatus();
}

Status ReduceMemory(Scope& scope) {
  const PassSettings& settings = scope.run().settings();
  const bool chooses = settings.memory_mode != PassSettings::MemoryMode::kManual;
  std::vector<NodeId> gradients;
  bool has_swap_hint = false;
  for (const NodeId id : scope.graph().NodeIds()) {
    const Node& node = scope.node(id);
    has_swap_hint |= AsksForSwapping(node);
    // Constants are shared between the passes.
    if (!node.inputs.empty() && absl::StrContains(node.name, settings.gradient_scope)) {
      gradients.push_back(id);
    }
  }
  // Each part sees the graph as the one before left it.
  const auto apply = [&](const std::function<Status(const TrainingStep&)>& part) -> Status {
    GN_ASSIGN_OR_RETURN(const TrainingStep step, TrainingStep::Analyze(scope, gradients));
    return part(step);
  };
  if (!gradients.empty()) {
    GN_RETURN_IF_ERROR(apply(Recompute));
    if (chooses) GN_RETURN_IF_ERROR(apply(FreeMemoryFirst));
    const Target& target = scope.context().target;
    if (chooses && target.serves_one_step() && !target.has_gpu()) {
      GN_RETURN_IF_ERROR(apply(ComputeWeightGradientsEarly));
    }
  }
  const std::optional<GpuFacts> gpu = FindGpu(scope.context());
  const bool must_fit = chooses && gpu && !gradients.empty();
  if (!must_fit && !has_swap_hint) return OkStatus();
  return apply([&](const TrainingStep& step) {
    const double needed = step.ResidentBytes() + Schedule(step, false).peak_bytes();
    return SwapToHost(step, must_fit ? needed - gpu->usable_bytes : 0);
  });
}

}  // namespace

Status OptimizeMemory(PassRun& run) { return run.OnMainGraph(ReduceMemory); }

}  // namespace grapnel
