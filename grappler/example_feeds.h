// Shapes and values for the inputs that the user did not give.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "grappler/item.h"

namespace grapnel {

struct MissingInput {
  Value value;
  PartialShape shape;  // As far as the user or a signature says.
  std::string key;     // In the signature; empty without one.
};

struct ExampleSettings {
  std::optional<int64_t> batch;  // For open batch dimensions.
  int64_t length = 0;            // For the other open dimensions; 0 leaves them to a guess.
  int64_t likely_length = 0;     // The first guess; 0 where nothing suggests one.
  Dims given_sizes;              // Of the open dimensions that the user filled in.
  uint64_t seed = 0;
};

struct ExampleFeed {
  Feed feed;
  std::string description;  // Of the values, and of how the shape was chosen.
};

struct ExampleFeeds {
  std::vector<ExampleFeed> feeds;  // One for each missing input.
  // The sizes that were given to open dimensions; 0 where there are none.
  int64_t batch = 0;
  int64_t length = 0;
  bool is_random = false;  // The seed matters.
};

// An open shape comes from the input's readers or else is the first of some usual ones with which
// the `needed` nodes' shapes agree. Errors name an input by its key.
StatusOr<ExampleFeeds> MakeExampleFeeds(const Module& module, const Feeds& given,
                                        absl::Span<const MissingInput> missing,
                                        const std::vector<bool>& needed,
                                        const ExampleSettings& settings);

}  // namespace grapnel
