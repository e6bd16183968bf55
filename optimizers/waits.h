// Which nodes of a step can run after it has waited for another step.
#pragma once

#include <set>
#include <vector>

#include "optimizers/state_access.h"

namespace grapnel {

// A step waits at a blocking op, and in a loop that polls: one whose condition depends on state
// that the loop reads. Weights are not polled, though a decoder's decide when it stops: they reach
// the condition only through layers that the loop's own values pass through.
struct Waits {
  // `needed` marks the step's nodes in the main graph.
  static StatusOr<Waits> Analyze(const Module& module, const std::vector<bool>& needed);

  std::set<NodeRef> in_loop;
  std::set<NodeRef> after_wait;  // With all of a loop that waits.
};

// The While and LoopCond nodes of all loops that poll, and the calls that lead to them.
StatusOr<std::set<NodeRef>> FindPollingNodes(const Module& module);

}  // namespace grapnel
