// Items whose feeds come from the user's files.
#pragma once

#include <string>
#include <vector>

#include "grappler/item_builder.h"

namespace grapnel {

// Where an item's requests come from.
struct RequestOrigin {
  std::string path;                // Empty where the item has none.
  std::string signature;           // That the user or the requests chose, if either did.
  std::vector<std::string> feeds;  // The names of those that they give.
};

// BuildItem, with the requests at `path`, as OpenRequests takes them. The request's `inputs` hold
// for all of them, and its `shapes` and `batch` say how they are to be read.
StatusOr<BuiltItem> BuildItemWithRequests(const Model& model, const ItemRequest& request,
                                          const std::string& path, RequestOrigin& origin);
// The same with a SavedModel's warm-up requests. Where there are none, or they do not fit the
// step, it is BuildItem, and an assumption says why.
StatusOr<BuiltItem> BuildItemWithWarmup(const Model& model, const ItemRequest& request,
                                        RequestOrigin& origin);

// Gives `to` the requests of `from`, whose feeds `names` it has too.
void ShareRequests(const GrapplerItem& from, const std::vector<std::string>& names,
                   GrapplerItem& to);

// The value of the input `name`: a .npy file's array, or all the records of a TFRecord file.
StatusOr<Tensor> ReadInputFile(const Model& model, const ItemRequest& request,
                               const std::string& name, const std::string& path);

}  // namespace grapnel
