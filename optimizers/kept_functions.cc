#include "optimizers/kept_functions.h"

#include "optimizers/effects.h"

namespace grapnel {
namespace {

using NewNames = absl::flat_hash_map<std::string, std::string>;

void RenameCallees(const NewNames& new_names, Graph& graph) {
  const auto renamed = [&](FunctionRef callee) {
    const auto found = new_names.find(callee.name);
    if (found != new_names.end()) callee.name = found->second;
    return callee;
  };
  for (const NodeId id : graph.NodeIds()) {
    if (CalledFunctions(graph.node(id)).empty()) continue;
    for (const auto& [key, value] : Attrs(graph.node(id).attrs)) {
      if (value.kind() == AttrKind::kFunction) graph.SetAttr(id, key, renamed(value.function()));
      if (value.kind() != AttrKind::kFunctions) continue;
      std::vector<FunctionRef> callees;
      for (const FunctionRef& callee : value.functions()) callees.push_back(renamed(callee));
      graph.SetAttr(id, key, std::move(callees));
    }
  }
}

// The reachable functions that were rewritten, or that call one that was.
std::vector<std::string> AffectedFunctions(const Module& original, const Module& rewritten) {
  absl::flat_hash_map<std::string, std::vector<std::string>> callers;
  absl::flat_hash_map<std::string, bool> is_affected;
  std::vector<std::string> affected;
  const auto affect = [&](const std::string& name) {
    if (!std::exchange(is_affected[name], true)) affected.push_back(name);
  };
  for (const std::string& name : ReachableFunctions(rewritten)) {
    const Function* function = rewritten.FindFunction(name);
    if (function != original.FindFunction(name)) affect(name);
    for (const NodeId id : function->body.NodeIds()) {
      for (const std::string& callee : CalledFunctions(function->body.node(id))) {
        callers[callee].push_back(name);
      }
    }
  }
  for (size_t i = 0; i < affected.size(); ++i) {
    for (const std::string& caller : callers[affected[i]]) affect(caller);
  }
  return affected;
}

}  // namespace

void RestoreFunctions(const Module& original, Module& rewritten) {
  const std::vector<std::string> affected = AffectedFunctions(original, rewritten);
  NewNames new_names;
  for (const std::string& name : affected) {
    std::string& new_name = new_names[name] = name;
    if (!original.FindFunction(name)) continue;
    for (int i = 1; rewritten.FindFunction(new_name); ++i) new_name = Str(name, "_optimized_", i);
  }
  RenameCallees(new_names, rewritten.graph);
  for (const std::string& name : affected) {
    auto function = std::make_shared<Function>(*rewritten.FindFunction(name));
    function->name = new_names[name];
    RenameCallees(new_names, function->body);
    rewritten.functions[new_names[name]] = std::move(function);
  }
  for (const auto& [name, function] : original.functions) rewritten.functions[name] = function;
}

}  // namespace grapnel
