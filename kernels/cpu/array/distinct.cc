#include "kernels/cpu/array/distinct.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "kernels/cpu/array/key_hash.h"
#include "kernels/cpu/array/order_keys.h"

namespace grapnel {
namespace {

// An open-addressed table of first rows, in the step's arena. It has room for every row from the
// start, since growing one costs more than filling it.
template <typename KeyAt, typename IsLone>
StatusOr<DistinctValues> NumberRows(KernelContext& context, int64_t rows, KeyAt key_at,
                                    IsLone is_lone) {
  const auto capacity = static_cast<int64_t>(std::bit_ceil<uint64_t>(3 * rows));
  GN_ASSIGN_OR_RETURN(Tensor ids, context.Scratch(DType::kInt32, {rows}));
  GN_ASSIGN_OR_RETURN(Tensor firsts, context.Scratch(DType::kInt64, {rows}));
  GN_ASSIGN_OR_RETURN(Tensor table, context.Scratch(DType::kInt32, {capacity}));
  std::memset(table.mutable_data(), -1, table.byte_size());
  int32_t *slots = table.mutable_data<int32_t>(), *id = ids.mutable_data<int32_t>();
  int64_t* first = firsts.mutable_data<int64_t>();
  int32_t count = 0;
  for (int32_t row = 0; row < rows; ++row) {
    if (!is_lone(row)) {
      const auto key = key_at(row);
      uint64_t slot = KeyHash()(key) & (capacity - 1);
      while (slots[slot] >= 0 && key_at(slots[slot]) != key) slot = (slot + 1) & (capacity - 1);
      if (slots[slot] >= 0) {
        id[row] = id[slots[slot]];
        continue;
      }
      slots[slot] = row;
    }
    first[count] = row;
    id[row] = count++;
  }
  return DistinctValues{std::move(ids), firsts.Rows(0, count)};
}

}  // namespace

StatusOr<DistinctValues> FindDistinct(KernelContext& context, const Tensor& keys, int64_t rows,
                                      bool has_nans) {
  GN_REQUIRE(rows <= std::numeric_limits<int32_t>::max(), "cannot tell ", rows, " values apart");
  if (keys.dtype() == DType::kString) {
    const std::string* text = keys.data<std::string>();
    return NumberRows(
        context, rows, [=](int64_t row) { return absl::string_view(text[row]); },
        [](int64_t) { return false; });
  }
  const int64_t* key = keys.data<int64_t>();
  if (keys.size() == rows) {
    return NumberRows(
        context, rows, [=](int64_t row) { return static_cast<uint64_t>(key[row]); },
        [=](int64_t row) { return has_nans && key[row] == kNanKey; });
  }
  const int64_t length = keys.size() / rows;
  const auto bytes_of = [=](int64_t row) {
    return absl::string_view(reinterpret_cast<const char*>(key + row * length), length * 8);
  };
  return NumberRows(context, rows, bytes_of, [=](int64_t row) {
    return has_nans && std::count(key + row * length, key + (row + 1) * length, kNanKey) > 0;
  });
}

}  // namespace grapnel
