#include "grappler/inlined_size.h"

#include <algorithm>
#include <cmath>

#include "grappler/calls.h"

namespace grapnel {

InlinedSize InlinedSizes::Of(const Graph& graph) {
  constexpr int kMaxDepth = 200;  // Bounds the stack. No step may nest its calls deeper.
  if (depth_ > kMaxDepth) return {};
  if (const auto [known, is_new] = sizes_.try_emplace(&graph); !is_new) return known->second;
  InlinedSize size;
  ++depth_;
  for (const NodeId id : graph.NodeIds()) {
    const InlinedSize callees = OfCallees(graph.node(id));
    size.all_branches += 1 + callees.all_branches;
    size.smallest_branches += 1 + callees.smallest_branches;
  }
  --depth_;
  return sizes_[&graph] = size;
}

InlinedSize InlinedSizes::OfCallees(const Node& node) {
  const std::optional<CallSite> site = FindCallSite(module_, node);
  if (!site) return {};
  InlinedSize sum;
  double smallest = INFINITY;
  for (const Function* function : site->functions) {
    const InlinedSize size = Of(function->body);
    sum.all_branches += size.all_branches;
    sum.smallest_branches += size.smallest_branches;
    smallest = std::min(smallest, size.smallest_branches);
  }
  if (site->kind == CallSite::Kind::kBranch) sum.smallest_branches = smallest;
  return sum;
}

}  // namespace grapnel
