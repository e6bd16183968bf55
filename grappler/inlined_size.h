// How large a graph would be with its calls inlined, found without inlining any.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "graph/module.h"

namespace grapnel {

// In nodes. Doubles, since calls can multiply past any integer.
struct InlinedSize {
  double all_branches = 0;
  double smallest_branches = 0;  // With only the smallest branch of each If and Case.
};

// Visits each function once. A recursive call adds nothing. The module must outlive it.
class InlinedSizes {
 public:
  explicit InlinedSizes(const Module& module) : module_(module) {}

  InlinedSize Of(const Graph& graph);
  // Of the functions that the node runs.
  InlinedSize OfCallees(const Node& node);

 private:
  const Module& module_;
  absl::flat_hash_map<const Graph*, InlinedSize> sizes_;
  int depth_ = 0;
};

}  // namespace grapnel
