// What must be known of a function before it is inlined.
#pragma once

#include <map>
#include <vector>

#include "graph/inlining_limit.h"
#include "graph/module.h"

namespace grapnel {

// Whether its outputs are its inputs.
bool ForwardsInputs(const Node& node);

// Works each function out when it is first asked for. The module must outlive it.
class CallGraph {
 public:
  static constexpr int kMaxNesting = 200;

  struct Facts {
    const Function* function = nullptr;
    // The nodes that its results and effects need, each after its inputs.
    std::vector<NodeId> order;
    // The nodes that a call waits for, although no result may depend on them.
    std::vector<NodeId> effects;
    // By result: the argument that it is, unchanged, or -1.
    std::vector<int> passed_on;
    // These three count its callees in.
    uint32_t traits = 0;
    int64_t inlined_nodes = 0;
    int nesting = 1;
    // Every cycle of calls has such a function, which is called and never inlined.
    bool recursive = false;
  };

  explicit CallGraph(const Module& module) : module_(module) {}

  // Fails where a function is missing, or a limit is passed.
  StatusOr<const Facts*> Find(const std::string& name);
  // The functions that running the node runs. In old graphs a call's op is the function's name.
  std::vector<std::string> Callees(const Node& node) const;

 private:
  Status Analyze(Facts& facts);
  // The node that made a value which identities, calls and loops only passed on.
  const Node& OriginOf(const Graph& graph, Value value) const;

  const Module& module_;
  std::map<std::string, Facts> facts_;
  std::vector<const Facts*> unfinished_;
};

}  // namespace grapnel
