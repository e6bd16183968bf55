// How one node's outputs depend on a batch's rows, given how its inputs do.
#pragma once

#include <vector>

#include "grappler/shapes.h"

namespace grapnel {

// How a value in a step on a batch relates to the same value in a step on one of its rows.
struct RowUse {
  enum Kind : uint8_t {
    kUnset,    // A list without elements, or a value that is never computed.
    kUniform,  // It is the same.
    kOfSize,   // It depends on how many rows there are, and not on what they hold.
    kRows,     // It holds each row's value side by side.
    kMixed,    // Nothing is proven.
  };

  static RowUse Mixed(const Node& cause) { return {.kind = kMixed, .cause = &cause}; }
  bool operator==(const RowUse& other) const {
    return kind == other.kind && axis == other.axis && run == other.run;
  }

  Kind kind = kUniform;
  // Place p along the axis belongs to row `p / run % rows`. Of a list, these are its elements'.
  int axis = 0;
  int64_t run = 0;
  const Node* cause = nullptr;  // Of a value that is neither uniform nor rows.
};

// What holds of a value that is either.
RowUse Either(const RowUse& a, const RowUse& b, const Node& where);

// One graph's shapes in the two steps.
struct TwinShapes {
  const Shapes& one;
  const Shapes& batch;
  int64_t rows;
};

// For a node that is no call and no control flow.
RowUse RowUseOf(const Graph& graph, Value output, const std::vector<RowUse>& inputs,
                const TwinShapes& shapes);

}  // namespace grapnel
