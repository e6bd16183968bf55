// What tells apart the loops that one op can run, beside its sizes.
#pragma once

#include "grappler/workload.h"

namespace grapnel {

// A name for profiles, or "" for an op's usual loop:
//   matmuls       "int8", "bfloat16", "int16"; "16-bit weights", "28-bit weights";
//                 "loop's weights", which are packed once for each run of a loop; "transposed a",
//                 "transposed b"; "batch", "batch, transposed a", "batch, transposed b"
//   convolutions  "int8", "bfloat16"; "variable filter"
//   other ops     "reduces columns", "reduces rows", "moves rows", "broadcasts", "after a layer",
//                 "broadcasts after a layer"
absl::string_view VariantOf(const Workload& workload, const Workload::Op& op);

// Whether it is an elementwise op that broadcasts nothing but scalars, and so sees no rows.
bool IsFlat(const Workload& workload, const Workload::Op& op);

}  // namespace grapnel
