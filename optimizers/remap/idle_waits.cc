// A folded shape waits for all the state that its tensor was computed from. In a training step that
// is every variable, far more than Guards tell apart, so the step fills with control edges from
// nodes that could otherwise be fused away. This finds exactly which of them order anything.
#include <algorithm>

#include "graph/order.h"
#include "optimizers/guards.h"
#include "optimizers/remap/rules.h"

namespace grapnel {
namespace {

// Nodes times barriers.
constexpr int64_t kMaxBits = int64_t{1} << 30;

// A set of barriers, by their numbers.
class BarrierSet {
 public:
  void Add(size_t number) {
    words_.resize(std::max(words_.size(), number / 64 + 1));
    words_[number / 64] |= uint64_t{1} << number % 64;
  }

  void Unite(const BarrierSet& other) {
    words_.resize(std::max(words_.size(), other.words_.size()));
    for (size_t i = 0; i < other.words_.size(); ++i) words_[i] |= other.words_[i];
  }

  bool Includes(const BarrierSet& other) const {
    if (other.words_.size() > words_.size()) return false;
    return std::equal(other.words_.begin(), other.words_.end(), words_.begin(),
                      [](uint64_t theirs, uint64_t own) { return (theirs & ~own) == 0; });
  }

 private:
  std::vector<uint64_t> words_;  // The last is not zero.
};

// No edit changes which barriers precede a node, unless that is a constant which nothing waits for.
class WaitRemover {
 public:
  WaitRemover(Scope& scope, const Guards& guards, absl::Span<const NodeId> order)
      : scope_(scope), graph_(scope.graph()), guards_(guards), preceding_(graph_.id_limit()) {
    size_t barriers = 0;
    for (const NodeId id : order) {
      ForEachSource(graph_.node(id),
                    [&](NodeId source) { preceding_[id].Unite(preceding_[source]); });
      if (guards.IsBarrier(id)) preceding_[id].Add(barriers++);
    }
  }

  void Run(absl::Span<const NodeId> order) {
    for (const NodeId id : order) {
      if (graph_.node(id).controls.empty() || guards_.IsBarrier(id)) continue;
      if (graph_.node(id).Has(kConstant)) {
        ReleaseConstant(id);
      } else if (!graph_.node(id).inputs.empty()) {  // A group's edges make its members run.
        DropControls(id, [&, have = FromOperands(id)](NodeId source) {
          return have.Includes(preceding_[source]);
        });
      }
    }
    scope_.RemoveUnused(std::move(released_));
  }

 private:
  // The barriers that precede a node's inputs other than constants.
  BarrierSet FromOperands(NodeId id) const {
    BarrierSet set;
    for (const Value input : graph_.node(id).inputs) {
      if (!graph_.node(input.node).Has(kConstant)) set.Unite(preceding_[input.node]);
    }
    return set;
  }

  void ReleaseConstant(NodeId id) {
    if (scope_.IsPreserved(id) || !graph_.control_uses(id).empty()) return;
    for (const Use use : graph_.uses(id)) {
      if (!FromOperands(use.node).Includes(preceding_[id])) return;
    }
    DropControls(id, [](NodeId) { return true; });
  }

  void DropControls(NodeId id, absl::FunctionRef<bool(NodeId)> is_idle) {
    for (const NodeId source : std::vector(graph_.node(id).controls)) {
      if (!is_idle(source) || !scope_.Admit("drop_idle_wait", id)) continue;
      graph_.RemoveControl(id, source);
      released_.push_back(source);
    }
  }

  Scope& scope_;
  Graph& graph_;
  const Guards& guards_;
  std::vector<BarrierSet> preceding_;  // By id, with the node itself.
  std::vector<NodeId> released_;
};

}  // namespace

Status DropIdleWaits(Scope& scope) {
  if (!scope.context().target.has_fused_ops()) return OkStatus();
  bool has_controls = false, writes = false;
  for (const NodeId id : scope.graph().NodeIds()) {
    const Node& node = scope.node(id);
    // There an edge also carries deadness, and a feed cuts off what its node would have run.
    if (node.Has(kControlFlow) || (scope.IsFed(id) && !SourcesOf(node).empty())) return OkStatus();
    has_controls |= !node.controls.empty();
    writes |= scope.effects().Writes(node);
  }
  if (!has_controls || !writes) return OkStatus();
  GN_ASSIGN_OR_RETURN(const std::vector<NodeId> order, TopologicalOrder(scope.graph()));
  GN_ASSIGN_OR_RETURN(const Guards guards, Guards::Analyze(scope, order));
  const int64_t barriers =
      std::ranges::count_if(order, [&](NodeId id) { return guards.IsBarrier(id); });
  if (barriers * std::ssize(order) <= kMaxBits) WaitRemover(scope, guards, order).Run(order);
  return OkStatus();
}

}  // namespace grapnel
