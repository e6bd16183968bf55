// Who finally reads a value: what tells which made-up inputs are valid.
#pragma once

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
};

// The nearest readers of a value of the main graph, and theirs in turn where they only move or
// convert its elements, into functions too. It looks at no more than `max_steps` edges and outputs.
std::vector<Reader> FindReaders(const Module& module, const Shapes& shapes, Value value,
                                int64_t max_steps);

}  // namespace grapnel
