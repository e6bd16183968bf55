// A main graph with the functions that it calls.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace grapnel {

class ReadableFiles;

struct Function {
  explicit Function(const OpRegistry& ops) : body(ops) {}

  std::string name;
  Graph body;
  // `_Arg` and `_Retval` nodes (attributes `T` and `index`), in order. An `_Arg` has the
  // argument's name and attributes. A `_Retval` has the result's name in attribute `_name`.
  std::vector<NodeId> arguments;
  std::vector<NodeId> results;
  // Nodes that run on every call, by the name that the signature gives them.
  std::map<std::string, NodeId> control_results;
  Attrs attrs;
  // What `formats` needs to write the function back whole.
  std::string passthrough;
};

struct Module {
  explicit Module(const OpRegistry& ops) : graph(ops) {}

  const Function* FindFunction(absl::string_view name) const;

  Graph graph;
  // Shared between copies of the module: to edit one, replace it.
  std::map<std::string, std::shared_ptr<const Function>, std::less<>> functions;
  // GraphDef's `versions.producer`, on which a few old ops' meanings depend.
  int producer_version = 0;
  // What its ops may read, wherever it runs in this process. Null, as for a graph that came from
  // no file, stands for nothing.
  std::shared_ptr<const ReadableFiles> readable_files;
  // What `formats` needs to write the module back whole.
  std::string passthrough;
};

// The names of the functions that a node's attributes refer to.
std::vector<std::string> CalledFunctions(const Node& node);

// Equal for modules with the same content. Reads every constant.
uint64_t Fingerprint(const Module& module);

}  // namespace grapnel
