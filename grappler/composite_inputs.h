// Ragged and sparse inputs, which a graph takes as several tensors that must fit each other.
#pragma once

#include <optional>
#include <vector>

#include "grappler/example_values.h"
#include "grappler/open_input.h"

namespace grapnel {

// Joins the dense inputs that are the parts of one ragged or sparse tensor. A stored model seldom
// says which those are, so their names, types and readers tell.
std::vector<OpenInput> JoinComposites(std::vector<OpenInput> inputs);

// For the dense shape of a tf.sparse_placeholder, whose default has -1 for open sizes and so must
// be fed: the placeholder of its indices. kNoNode for any other node.
NodeId IndicesOfSparseShape(const Graph& graph, const Node& node);

// One part of an input: the tensor itself where the structure decides it, or else its shape.
struct PartLayout {
  Shape shape;
  std::optional<Example> example;
};

// For each part of an input whose whole has `shape`. A sparse tensor has up to `entries` entries
// along each axis but its first.
StatusOr<std::vector<PartLayout>> LayOutParts(const OpenInput& input, const Shape& shape,
                                              int64_t entries);

}  // namespace grapnel
