#include "optimizers/effects.h"

#include "optimizers/waits.h"

namespace grapnel {
namespace {

std::vector<std::string> Callees(const Graph& graph) {
  std::vector<std::string> names;
  for (const NodeId id : graph.NodeIds()) {
    for (std::string& name : CalledFunctions(graph.node(id))) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace

Effects::Effects(const Module& module) {
  for (const auto& [name, function] : module.functions) by_function_[name] = 0;
  absl::flat_hash_map<std::string, std::vector<std::string>> callers;
  std::vector<std::string> changed;
  for (const auto& [name, function] : module.functions) {
    uint32_t traits = 0;
    for (const NodeId id : function->body.NodeIds()) traits |= Of(function->body.node(id));
    by_function_[name] = traits;
    for (const std::string& callee : Callees(function->body)) callers[callee].push_back(name);
    changed.push_back(name);
  }
  while (!changed.empty()) {
    const std::string callee = std::move(changed.back());
    changed.pop_back();
    const uint32_t traits = by_function_[callee];
    for (const std::string& caller : callers[callee]) {
      if (traits & ~by_function_[caller]) changed.push_back(caller);
      by_function_[caller] |= traits;
    }
  }
  // Malformed loops fail wherever they are rewritten or run.
  for (const NodeRef node : FindPollingNodes(module).value_or(std::set<NodeRef>())) {
    polling_.insert(node.node().name);
  }
}

uint32_t Effects::Of(const Node& node) const {
  constexpr uint32_t kUnknown = kReadsState | kWritesState;
  if (!node.spec) return kUnknown;
  if (node.Has(kInternal)) return 0;
  uint32_t traits = node.spec->traits & kStateful;
  if (!node.Has(kCallsFunction)) return traits;
  for (const std::string& name : CalledFunctions(node)) {
    const auto found = by_function_.find(name);
    traits |= found == by_function_.end() ? kUnknown : found->second;
  }
  return traits;
}

std::vector<std::string> ReachableFunctions(const Module& module) {
  std::vector<std::string> names;
  if (module.functions.empty()) return names;
  absl::flat_hash_set<std::string> seen;
  const auto visit = [&](const Graph& graph) {
    for (std::string& name : Callees(graph)) {
      if (module.FindFunction(name) && seen.insert(name).second) names.push_back(std::move(name));
    }
  };
  visit(module.graph);
  for (size_t i = 0; i < names.size(); ++i) visit(module.FindFunction(names[i])->body);
  return names;
}

absl::flat_hash_map<std::string, int> CountReferences(const Module& module) {
  absl::flat_hash_map<std::string, int> counts;
  if (module.functions.empty()) return counts;
  for (const std::string& name : Callees(module.graph)) ++counts[name];
  for (const auto& [caller, function] : module.functions) {
    for (const std::string& name : Callees(function->body)) ++counts[name];
  }
  return counts;
}

std::vector<bool> Flood(const Graph& graph, std::vector<NodeId> seeds, Direction direction) {
  std::vector<bool> reached(graph.id_limit());
  for (const NodeId id : seeds) reached[id] = true;
  const auto reach = [&](NodeId id) {
    if (!reached[id]) seeds.push_back(id);
    reached[id] = true;
  };
  while (!seeds.empty()) {
    const NodeId id = seeds.back();
    seeds.pop_back();
    if (direction == Direction::kUpstream) {
      ForEachSource(graph.node(id), reach);
    } else {
      ForEachReader(graph, id, reach);
    }
  }
  return reached;
}

}  // namespace grapnel
