// The proof that a step on a batch gives each row what a step on that row alone would.
#pragma once

#include <vector>

#include "grappler/item.h"

namespace grapnel {

// For each fetch, how many of its own rows belong to each row of the feeds, or 0 where every row
// gets the whole of it.
using RowsPerRow = std::vector<int64_t>;

// For feeds like these with `rows` rows, which is at least 2. An error says what stands in the way.
// It follows the rows through every node that the step needs, at both sizes, and runs nothing.
StatusOr<RowsPerRow> ProveRowsIndependent(const GrapplerItem& item, absl::Span<const Tensor> feeds,
                                          int64_t rows);

}  // namespace grapnel
