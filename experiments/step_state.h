// What a step leaves behind for the next, and how to look at it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "clusters/cluster.h"

namespace grapnel {

struct StepState {
  // The nodes that name variables, in functions too, by the variable's name.
  std::map<std::string, Node> written;
  std::map<std::string, Node> read_only;
  bool is_changed = false;  // The step may write a variable, a table or another resource.
  bool repeats = true;      // A second step is like the first: no state, random op or queue.
};

StatusOr<StepState> FindStepState(const GrapplerItem& item);

// Adds another node that names the same variable, so that the step's own keeps its readers.
StatusOr<NodeId> AddVariableAlias(const Node& variable, Graph& graph);
// Adds what reads a variable's value, if anything need be.
StatusOr<Value> AddVariableRead(NodeId variable, Graph& graph);

// Reads variables between steps.
class VariableReader {
 public:
  // Adds the nodes that it needs to `graph`.
  static StatusOr<VariableReader> Create(const std::map<std::string, Node>& variables,
                                         Graph& graph);

  // By name; invalid where a variable has no value yet. The cluster has that graph prepared.
  StatusOr<std::map<std::string, Tensor>> Read(Cluster& cluster) const;

 private:
  std::vector<std::string> names_;
  std::vector<std::string> checks_;  // Whether each is initialized.
  std::vector<std::string> reads_;
};

}  // namespace grapnel
