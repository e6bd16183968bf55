// Other inputs made from an item's, on which two graphs that seem alike may part.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "grappler/item.h"

namespace grapnel {

struct InputVariant {
  enum class Kind : uint8_t {
    kOrdinary,   // What a user may well feed.
    kAwkward,    // Zeros, ties and large values.
    kNotFinite,  // NaN and infinities.
    kResized,    // Other sizes of the dimensions that the placeholders leave open.
  };

  // Changes the feeds that `names` lists. Nothing where none of them changes.
  StatusOr<std::optional<Feeds>> Apply(const GrapplerItem& item,
                                       const std::vector<std::string>& names) const;

  const char* name;
  Kind kind;
  StatusOr<Tensor> (*change)(const GrapplerItem& item, const Feed& feed);
};

// The first is "as given", which changes nothing but is always applied.
absl::Span<const InputVariant> InputVariants();

}  // namespace grapnel
