// Decides what running a stored model means: its feeds, fetches and init ops.
#pragma once

#include <string>
#include <vector>

#include "formats/model.h"
#include "grappler/item.h"

namespace grapnel {

struct ShapeRequest {
  std::string name;
  Dims shape;  // kUnknownDim leaves a size open.
};

// What the user said. A name is a tensor, a node, or a key of the signature.
struct ItemRequest {
  Feeds inputs;
  std::vector<ShapeRequest> shapes;
  int64_t batch = 0;   // For the inputs' open batch dimensions; 0 where not given.
  int64_t length = 0;  // The same for their other open dimensions.
  std::vector<std::string> fetches;
  std::vector<std::string> inits;
  std::string signature;
  uint64_t seed = 0;
  // False for an item that is only rewritten: missing inputs are feeds without a value.
  bool generate_values = true;
  // False for an item that is only analyzed: a handle that it takes is a feed without a value.
  bool is_run = true;
};

struct BuiltItem {
  GrapplerItem item;
  // What to call each of `item.fetches`: the name as it was given, or else its signature key or
  // the tensor's name.
  std::vector<std::string> fetch_labels;
  // What to call each of `item.feeds`: its signature key, or else the tensor's name.
  std::vector<std::string> feed_labels;
  int64_t batch = 1;   // How many examples the step takes.
  int64_t length = 0;  // The size that was given to the other open dimensions; 0 without any.
  // The names of the feeds whose values are made up.
  std::vector<std::string> generated_feeds;
  // One sentence for each thing that the request left open.
  std::vector<std::string> assumptions;
};

// Fills in what the request leaves open from the signature, the collections or the graph. Missing
// inputs get seeded values that their readers accept.
StatusOr<BuiltItem> BuildItem(const Model& model, const ItemRequest& request);

}  // namespace grapnel
