// Decides what running a stored model means: its feeds, fetches and init ops.
#pragma once

#include <string>
#include <vector>

#include "formats/model.h"
#include "grappler/item.h"

namespace grapnel {

struct ShapeRequest {
  std::string name;
  Shape shape;
};

// What the user said. A name is a tensor, a node, or a key of the signature.
struct ItemRequest {
  Feeds inputs;
  std::vector<ShapeRequest> shapes;
  int64_t batch = 0;  // For unknown leading dimensions; 0 where not given.
  std::vector<std::string> fetches;
  std::vector<std::string> inits;
  std::string signature;
  uint64_t seed = 0;
  // False for an item that is only rewritten: missing inputs are feeds without a value.
  bool generate_values = true;
};

struct BuiltItem {
  GrapplerItem item;
  // What to call each of `item.fetches`: the name as it was given, or else the tensor's.
  std::vector<std::string> fetch_labels;
  // The names of the feeds whose values are made up.
  std::vector<std::string> generated_feeds;
  // One sentence for each thing that the request left open.
  std::vector<std::string> assumptions;
};

// Fills in what the request leaves open from the signature, the collections or the graph. Missing
// inputs get seeded values that their readers accept.
StatusOr<BuiltItem> BuildItem(const Model& model, const ItemRequest& request);

}  // namespace grapnel
