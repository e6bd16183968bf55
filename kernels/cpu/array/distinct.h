// Finds the equal ones among a tensor's elements or rows, by hashing.
#pragma once

#include "runtime/kernel.h"

namespace grapnel {

// The distinct values are numbered in the order in which they first occur.
struct DistinctValues {
  Tensor ids;     // For each row, its value's number, as int32.
  Tensor firsts;  // For each value, its first row, as int64.
};

// Of `rows` equal shares of `keys`, which holds OrderKeys or, with one in each row, strings. Where
// `has_nans`, a row that holds kNanKey equals no other.
StatusOr<DistinctValues> FindDistinct(KernelContext& context, const Tensor& keys, int64_t rows,
                                      bool has_nans = false);

}  // namespace grapnel
