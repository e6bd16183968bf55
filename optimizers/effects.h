// What nodes do beside computing their outputs, with calls followed.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/module.h"

namespace grapnel {

class Effects {
 public:
  explicit Effects(const Module& module);

  // The node's kStateful bits. Function arguments and results have none.
  uint32_t Of(const Node& node) const;
  bool Writes(const Node& node) const {
    return Of(node) & (kWritesState | kBlocking | kWritesFiles);
  }
  // Whether the node decides or runs a loop that may go on until another step writes something.
  bool Polls(const Node& node) const {
    return node.Has(kControlFlow | kCallsFunction) && polling_.contains(node.name);
  }

 private:
  absl::flat_hash_map<std::string, uint32_t> by_function_;
  absl::flat_hash_set<std::string> polling_;  // By name, since a function is edited in a copy.
};

// The functions that the main graph can come to call, each after one of its callers.
std::vector<std::string> ReachableFunctions(const Module& module);

// How many times the main graph and all functions refer to each function.
absl::flat_hash_map<std::string, int> CountReferences(const Module& module);

enum class Direction { kUpstream, kDownstream };

// By id: the seeds, and all that data and control edges lead to from them.
std::vector<bool> Flood(const Graph& graph, std::vector<NodeId> seeds, Direction direction);

// Call `visit(id)` for each data and control edge into, or out of, a node.
template <typename Visit>
void ForEachSource(const Node& node, Visit visit) {
  for (const Value input : node.inputs) visit(input.node);
  for (const NodeId source : node.controls) visit(source);
}
template <typename Visit>
void ForEachReader(const Graph& graph, NodeId id, Visit visit) {
  for (const Use use : graph.uses(id)) visit(use.node);
  for (const Use use : graph.control_uses(id)) visit(use.node);
}

}  // namespace grapnel
