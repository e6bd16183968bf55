// Grapnel's runtime computes a value just before its first reader. So it would compute the
// gradients for all weights after the whole backward pass, when their operands have long left the
// cache.
#include <algorithm>
#include <limits>

#include "graph/interfaces/contraction.h"
#include "optimizers/passes/training_step.h"

namespace grapnel {
namespace {

// The trunk is the forward pass and the gradients that flow back through it: all that leads to a
// contraction that another one follows.
std::vector<bool> FindTrunk(const TrainingStep& step) {
  const Graph& graph = step.scope.graph();
  std::vector<NodeId> sources, inner;
  for (const NodeId id : step.order) {
    if (!graph.node(id).As<Contraction>()) continue;
    ForEachSource(graph.node(id), [&](NodeId source) { sources.push_back(source); });
  }
  const std::vector<bool> precedes = Flood(graph, std::move(sources), Direction::kUpstream);
  for (const NodeId id : step.order) {
    if (precedes[id] && graph.node(id).As<Contraction>()) inner.push_back(id);
  }
  return Flood(graph, std::move(inner), Direction::kUpstream);
}

// Whether it reads large values, and keeps less memory than they do.
bool Condenses(const TrainingStep& step, NodeId id) {
  double largest = 0;
  for (const Value input : step.scope.node(id).inputs) {
    largest = std::max(largest, step.PortOf(input).bytes());
  }
  return largest >= kLargeValueBytes && step.Bytes(id) < largest;
}

}  // namespace

// Each edge leads to a node that follows all the trunk's nodes that its source needs. So the step's
// order, with each branch moved up to the last of those, stays a topological one.
Status ComputeWeightGradientsEarly(const TrainingStep& step) {
  Graph& graph = step.scope.graph();
  const std::vector<bool> in_trunk = FindTrunk(step);
  // By id, the place in the order of the last node of the trunk that it needs.
  constexpr int kNone = -1, kImmovable = std::numeric_limits<int>::max();
  std::vector<int> needs(graph.id_limit(), kNone);
  std::vector<std::pair<NodeId, NodeId>> edges;
  for (int place = 0; place < std::ssize(step.order); ++place) {
    const NodeId id = step.order[place];
    const Node& node = graph.node(id);
    if (in_trunk[id]) {
      needs[id] = place;
    } else if (step.scope.effects().Of(node) || step.scope.ReadsReference(id) ||
               !step.demand.IsUnconditional(id)) {
      needs[id] = kImmovable;
    } else {
      ForEachSource(node, [&](NodeId source) { needs[id] = std::max(needs[id], needs[source]); });
      if (needs[id] == kNone || needs[id] == kImmovable) continue;
      const NodeId fork = step.order[needs[id]];
      if (!step.is_backward[fork] || !Condenses(step, id)) continue;
      for (const Use use : graph.uses(fork)) {
        if (in_trunk[use.node] && step.demand.IsUnconditional(use.node) &&
            step.demand.RunsIn(id, step.demand.Of(use.node))) {
          edges.emplace_back(use.node, id);
        }
      }
    }
  }
  for (const auto& [id, early] : edges) {
    if (step.scope.Admit("early_weight_gradient", id)) graph.AddControl(id, early);
  }
  return OkStatus();
}

}  // namespace grapnel
