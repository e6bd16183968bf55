// What the parts of the `memory` pass know of a step. The sizes here steer choices and prove
// nothing, so they may rest on examples and guesses.
#pragma once

#include <vector>

#include "graph/work.h"
#include "optimizers/passes/demand.h"

namespace grapnel {

// Smaller values are not worth an edge.
inline constexpr double kLargeValueBytes = 32 << 10;

struct TrainingStep {
  // The backward nodes are `gradients`, and all that follow them.
  static StatusOr<TrainingStep> Analyze(Scope& scope, const std::vector<NodeId>& gradients);

  WorkContext::Port PortOf(Value value) const;
  // Of all its outputs. Constants and variables are there anyway, and count as nothing.
  double Bytes(NodeId id) const;
  // Of those constants and variables, and of the feeds.
  double ResidentBytes() const;

  // The backward node that a reader waits for last, or kNoNode.
  NodeId TriggerOf(NodeId reader) const;
  // The reads of a forward node that must wait for the backward pass. Each has a trigger.
  std::vector<Use> LateUses(NodeId id) const;

  Scope& scope;
  std::vector<NodeId> order;
  Shapes shapes;
  Demand demand;
  std::vector<bool> is_backward;
  std::vector<int> levels;  // By id: the longest path that leads to the node.
};

// Drops forward values that are cheap to make from those that the backward pass keeps anyway, and
// makes them again just before it needs them.
Status Recompute(const TrainingStep& step);

// Makes the backward pass wait at each layer for the gradients of that layer's weights.
Status ComputeWeightGradientsEarly(const TrainingStep& step);

// Keeps values of a GPU on its host until shortly before they are read again: the inputs that nodes
// name in the attribute `_swap_to_host`, and then forward values of `excess_bytes` in all.
Status SwapToHost(const TrainingStep& step, double excess_bytes);
bool AsksForSwapping(const Node& node);

}  // namespace grapnel
