#include "kernels/cpu/array/order_keys.h"

#include <algorithm>
#include <bit>

#include "base/convert.h"
#include "kernels/cpu/array/array_support.h"
#include "kernels/cpu/array/distinct.h"

namespace grapnel {
namespace {

int64_t KeyOf(double value) {
  if (value != value) return kNanKey;
  const auto bits = std::bit_cast<int64_t>(value);
  return bits < 0 ? std::numeric_limits<int64_t>::min() - bits : bits;
}

Status RankStrings(KernelContext& context, const Tensor& strings, int64_t* ranks) {
  GN_ASSIGN_OR_RETURN(const DistinctValues distinct,
                      FindDistinct(context, strings, strings.size()));
  const std::string* text = strings.data<std::string>();
  Dims order = distinct.firsts.ToInts();
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return text[a] < text[b]; });
  for (int64_t rank = 0; rank < order.size(); ++rank) ranks[order[rank]] = rank;
  for (int64_t i = 0; i < strings.size(); ++i) {
    ranks[i] = ranks[distinct.firsts.data<int64_t>()[distinct.ids.data<int32_t>()[i]]];
  }
  return OkStatus();
}

}  // namespace

StatusOr<Tensor> OrderKeys(KernelContext& context, const Tensor& values) {
  const DType dtype = values.dtype();
  GN_REQUIRE(!IsComplex(dtype) && !IsObject(dtype), dtype, " elements have no order");
  if (!IsFloating(dtype) && dtype != DType::kString && dtype != DType::kUint64) {
    return Convert(values, DType::kInt64, context.allocator());
  }
  GN_ASSIGN_OR_RETURN(Tensor keys, context.Scratch(DType::kInt64, values.shape()));
  int64_t* key = keys.mutable_data<int64_t>();
  if (dtype == DType::kString) {
    GN_RETURN_IF_ERROR(RankStrings(context, values, key));
  } else if (dtype == DType::kUint64) {
    for (const uint64_t value : values.values<uint64_t>()) *key++ = value ^ uint64_t { 1 } << 63;
  } else if (dtype == DType::kFloat) {
    for (const float value : values.values<float>()) *key++ = KeyOf(value);
  } else {
    GN_ASSIGN_OR_RETURN(const Tensor wide, Convert(values, DType::kDouble, context.allocator()));
    for (const double value : wide.values<double>()) *key++ = KeyOf(value);
  }
  return keys;
}

StatusOr<Tensor> JoinedElements(KernelContext& context, const Tensor& a, const Tensor& b) {
  GN_ASSIGN_OR_RETURN(Tensor both, context.Scratch(a.dtype(), {a.size() + b.size()}));
  CopyRange(a, 0, both, 0, a.size());
  CopyRange(b, 0, both, a.size(), b.size());
  return both;
}

}  // namespace grapnel
