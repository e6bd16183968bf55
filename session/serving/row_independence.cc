#include "session/serving/row_independence.h"

#include <algorithm>
#include <set>

#include "base/interrupt.h"
#include "engine/callable.h"
#include "engine/cpu_evaluator.h"
#include "graph/order.h"
#include "grappler/calls.h"
#include "session/serving/row_rules.h"

namespace grapnel {
namespace {

using enum RowUse::Kind;
using RowUses = std::vector<RowUse>;

// Each level of nested loops repeats the walk of those within it.
constexpr int64_t kMostVisits = 5'000'000;

Status CheckHasNoEffect(const Node& node) {
  GN_REQUIRE(!node.Has(kRandom), node.Describe(), " draws random numbers");
  GN_REQUIRE(node.Has(kDebug | kInternal) || !node.Has(kStateful & ~kReadsState), node.Describe(),
             " has an effect, which each request must have for itself");
  return OkStatus();
}

// One graph, in one call.
struct Scope {
  const Graph& graph;
  TwinShapes shapes;
  const RowUses& arguments;
  absl::flat_hash_map<Value, RowUse> uses;
  // The nodes behind a Switch whose choice the rows or their number may decide.
  std::set<NodeId> gated;
};

class RowWalk {
 public:
  explicit RowWalk(const Module& module) : module_(module) {}

  // Leaves the values that `scope.uses` has already as they are.
  Status Walk(Scope& scope, const std::vector<bool>& needed) {
    GN_RETURN_IF_ERROR(CheckInterrupt());
    GN_ASSIGN_OR_RETURN(const std::vector<NodeId> order, TopologicalOrder(scope.graph));
    visits_ += std::ssize(order);
    GN_REQUIRE(visits_ <= kMostVisits, "its loops are nested too deeply to follow");
    for (const NodeId id : order) {
      if (!needed[id]) continue;
      GN_ASSIGN_OR_RETURN(const RowUses outputs, Visit(scope, id));
      for (int port = 0; port < std::ssize(outputs); ++port)
        scope.uses.try_emplace(Value{id, port}, outputs[port]);
    }
    return OkStatus();
  }

 private:
  StatusOr<RowUses> Visit(Scope& scope, NodeId id) {
    const Node& node = scope.graph.node(id);
    const auto all = [&](const RowUse& use) { return RowUses(node.outputs.size(), use); };
    GN_REQUIRE(!IsEnter(node), node.Describe(), " begins a loop of TensorFlow 1");
    RowUses inputs;
    bool is_gated = std::ranges::any_of(node.controls,
                                        [&](NodeId other) { return scope.gated.contains(other); });
    for (const Value input : node.inputs) {
      inputs.push_back(scope.uses[input]);
      is_gated |= scope.gated.contains(input.node);
    }
    if (is_gated || (IsSwitch(node) && inputs[1].kind != kUniform)) {
      if (!IsMerge(node)) scope.gated.insert(id);
      GN_RETURN_IF_ERROR(CheckCalleesHaveNoEffect(node));
      return all(RowUse::Mixed(node));
    }
    if (scope.shapes.one.is_dead(id) && scope.shapes.batch.is_dead(id))
      return all({.kind = kUnset});
    GN_RETURN_IF_ERROR(CheckHasNoEffect(node));
    if (IsSwitch(node)) return all(inputs[0]);
    if (IsMerge(node)) {
      RowUse merged{.kind = kUnset};
      for (const RowUse& input : inputs) merged = Either(merged, input, node);
      return RowUses{merged, {}};
    }
    if (node.Has(kInternal) && node.inputs.empty())
      return all(scope.arguments.at(node.attrs["index"].integer()));
    if (node.Has(kCallsFunction)) return VisitCall(scope, id, inputs);
    RowUses outputs;
    for (int port = 0; port < std::ssize(node.outputs); ++port)
      outputs.push_back(RowUseOf(scope.graph, {id, port}, inputs, scope.shapes));
    return outputs;
  }

  Status CheckCalleesHaveNoEffect(const Node& caller) {
    for (std::vector<const Node*> open = {&caller}; !open.empty();) {
      const Node& node = *open.back();
      open.pop_back();
      GN_RETURN_IF_ERROR(CheckHasNoEffect(node));
      for (const std::string& name : CalledFunctions(node)) {
        const Function* function = module_.FindFunction(name);
        if (!function || !checked_.insert(function).second) continue;
        for (const NodeId id : function->body.NodeIds()) open.push_back(&function->body.node(id));
      }
    }
    return OkStatus();
  }

  StatusOr<RowUses> Call(const Scope& caller, NodeId id, const Function& function,
                         const RowUses& arguments) {
    const Shapes* one = caller.shapes.one.callee(id, function.name);
    const Shapes* batch = caller.shapes.batch.callee(id, function.name);
    GN_REQUIRE(one && batch, caller.graph.node(id).Describe(), " cannot be followed");
    Scope scope{function.body, {*one, *batch, caller.shapes.rows}, arguments};
    GN_RETURN_IF_ERROR(Walk(scope, std::vector<bool>(function.body.id_limit(), true)));
    RowUses results;
    for (const NodeId result : function.results)
      results.push_back(scope.uses[function.body.node(result).inputs[0]]);
    return results;
  }

  StatusOr<RowUses> VisitCall(const Scope& scope, NodeId id, const RowUses& inputs) {
    const Node& node = scope.graph.node(id);
    const std::optional<CallSite> site = FindCallSite(module_, node);
    if (!site || (site->kind == CallSite::Kind::kBranch && inputs[0].kind != kUniform)) {
      GN_RETURN_IF_ERROR(CheckCalleesHaveNoEffect(node));
      return RowUses(node.outputs.size(), RowUse::Mixed(node));
    }
    const RowUses arguments(inputs.begin() + site->first_argument(), inputs.end());
    if (site->kind == CallSite::Kind::kLoop) return VisitLoop(scope, id, *site, arguments);
    const int count = static_cast<int>(site->functions.size());
    const std::optional<int> taken =
        site->kind == CallSite::Kind::kBranch
            ? TakenBranch(node, scope.shapes.one.info(node.inputs[0]), count)
            : std::nullopt;
    RowUses outputs(node.outputs.size(), {.kind = kUnset});
    for (int branch = 0; branch < count; ++branch) {
      if (taken.value_or(branch) != branch) continue;
      GN_ASSIGN_OR_RETURN(const RowUses results,
                          Call(scope, id, *site->functions[branch], arguments));
      Join(outputs, results, node);
    }
    return outputs;
  }

  StatusOr<RowUses> VisitLoop(const Scope& scope, NodeId id, const CallSite& site,
                              RowUses carried) {
    const Node& node = scope.graph.node(id);
    for (RowUses before; before != carried;) {
      before = carried;
      GN_ASSIGN_OR_RETURN(const RowUses next, Call(scope, id, *site.functions[1], carried));
      Join(carried, next, node);
    }
    GN_ASSIGN_OR_RETURN(const RowUses goes_on, Call(scope, id, *site.functions[0], carried));
    if (goes_on.at(0).kind != kUniform) std::ranges::fill(carried, RowUse::Mixed(node));
    return carried;
  }

  static void Join(RowUses& uses, const RowUses& others, const Node& where) {
    for (size_t i = 0; i < uses.size(); ++i) uses[i] = Either(uses[i], others[i], where);
  }

  const Module& module_;
  std::set<const Function*> checked_;
  int64_t visits_ = 0;
};

StatusOr<Shapes> InferAt(const GrapplerItem& item, absl::Span<const Tensor> feeds, int64_t rows,
                         const Evaluator& evaluator) {
  const Graph& graph = item.module.graph;
  Feeds examples = item.feeds;
  for (size_t i = 0; i < feeds.size(); ++i) {
    const std::string& name = examples[i].name;
    GN_REQUIRE(feeds[i].valid() && feeds[i].rank() > 0, "the input '", name, "' has no rows");
    Shape shape = feeds[i].shape();
    shape[0] = rows;
    GN_ASSIGN_OR_RETURN(const Value value, graph.ResolveValue(name));
    const Node& node = graph.node(value.node);
    GN_REQUIRE(!node.Has(kPlaceholder) || node.attrs["shape"].shape().Accepts(shape), "the input '",
               name, "' has a fixed first dimension");
    GN_ASSIGN_OR_RETURN(examples[i].value, Tensor::Zeros(feeds[i].dtype(), shape));
  }
  return Shapes::Infer(item.module, graph, examples,
                       {.evaluator = &evaluator, .trust_examples = true});
}

StatusOr<int64_t> RowsOfFetch(const Scope& scope, Value fetch) {
  const RowUse& use = scope.uses.at(fetch);
  if (use.kind == kUniform) return 0;
  GN_REQUIRE(use.kind != kOfSize, use.cause->Describe(), " depends on the size of the batch");
  GN_REQUIRE(use.kind != kMixed, use.cause->Describe(), " may make one row depend on another");
  GN_REQUIRE(use.kind == kRows && use.axis == 0 && use.run == scope.shapes.one.shape(fetch).dim(0),
             "the rows are not the first axis of the output of ",
             scope.graph.node(fetch.node).Describe());
  return use.run;
}

}  // namespace

StatusOr<RowsPerRow> ProveRowsIndependent(const GrapplerItem& item, absl::Span<const Tensor> feeds,
                                          int64_t rows) {
  GN_RETURN_IF_ERROR(CheckFeedCount(item.feeds.size(), feeds.size()));
  GN_REQUIRE(!feeds.empty(), "it has no inputs");
  const Graph& graph = item.module.graph;
  const CpuEvaluator evaluator(/*threads=*/1);
  GN_ASSIGN_OR_RETURN(const Shapes one, InferAt(item, feeds, 1, evaluator));
  GN_ASSIGN_OR_RETURN(const Shapes batch, InferAt(item, feeds, rows, evaluator));

  const RowUses no_arguments;
  Scope scope{graph, {one, batch, rows}, no_arguments};
  std::vector<Value> fed, fetched;
  for (const Feed& feed : item.feeds) {
    GN_ASSIGN_OR_RETURN(fed.emplace_back(), graph.ResolveValue(feed.name));
    scope.uses[fed.back()] = {.kind = kRows, .axis = 0, .run = 1};
  }
  for (const std::string& fetch : item.fetches) {
    GN_ASSIGN_OR_RETURN(const bool is_target, IsTarget(graph, fetch));
    GN_REQUIRE(!is_target, "'", fetch, "' is run for its effect");
    GN_ASSIGN_OR_RETURN(fetched.emplace_back(), graph.ResolveValue(fetch));
  }
  GN_RETURN_IF_ERROR(RowWalk(item.module).Walk(scope, NeededNodes(graph, fetched, {}, fed)));
  RowsPerRow result;
  for (const Value fetch : fetched) {
    GN_ASSIGN_OR_RETURN(result.emplace_back(), RowsOfFetch(scope, fetch));
  }
  return result;
}

}  // namespace grapnel
