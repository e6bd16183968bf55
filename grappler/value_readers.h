// Who finally reads a value: what tells which made-up inputs are valid.
#pragma once

#include <string_view>
#include <vector>

#include "grappler/shapes.h"

namespace grapnel {

// Points into the module and the shapes.
struct Reader {
  const Graph* graph;
  const Shapes* shapes;  // Of `graph`; null where they are unknown.
  const Node* node;
  int input;
  bool sees_same_shape;  // Nothing on the way changed the value's shape.

  // What is known of any of the node's inputs.
  const ValueInfo& info(int index) const;
  // What the op's signature calls this input.
  std::string_view argument() const;
};

// The signatures of the sparse ops call them `sparse_indices`, `a_indices` and the like.
inline bool TakesSparseIndices(const Reader& reader) {
  return reader.input == 0 && reader.argument().ends_with("indices");
}

// The nearest readers of a value of the main graph, and theirs in turn where they only move,
// choose or convert its elements, into functions and out of them. It looks at no more than
// `max_steps` edges and outputs.
std::vector<Reader> FindReaders(const Module& module, const Shapes& shapes, Value value,
                                int64_t max_steps);

}  // namespace grapnel
