#include "kernels/cpu/sparse/sparse_tensor.h"

#include <algorithm>
#include <numeric>

namespace grapnel {

StatusOr<IndexList> IndexList::FromInput(const KernelContext& context, int input, int64_t rank) {
  GN_ASSIGN_OR_RETURN(const Tensor indices, IndexInput(context, input));
  GN_REQUIRE(indices.rank() == 2 && indices.dim(1) == rank, "indices must have shape [?,", rank,
             "], not ", indices.shape());
  return IndexList(indices);
}

void IndexList::Reserve(int64_t entries) {
  flat_.reserve(entries * rank_);
  if (shared_.valid()) flat_.assign(data(), data() + shared_.size());
  shared_.Reset();
}

std::vector<int64_t> IndexList::SortedOrder() const {
  std::vector<int64_t> order(size_);
  std::iota(order.begin(), order.end(), 0);
  const auto before = [index = data(), rank = rank_](int64_t a, int64_t b) {
    return DimSpan(index + a * rank, rank) < DimSpan(index + b * rank, rank);
  };
  // Most lists are in order, or are two such lists joined.
  const auto rest = std::is_sorted_until(order.begin(), order.end(), before);
  if (!std::is_sorted(rest, order.end(), before)) std::stable_sort(rest, order.end(), before);
  std::inplace_merge(order.begin(), rest, order.end(), before);
  return order;
}

IndexList IndexList::Picked(DimSpan entries) const {
  IndexList picked(rank_);
  picked.Reserve(std::ssize(entries));
  for (const int64_t entry : entries) picked.Add((*this)[entry]);
  return picked;
}

Status IndexList::CheckInside(DimSpan shape) const {
  const int64_t* index = data();
  for (int64_t axis = 0; axis < rank_; ++axis) {
    const uint64_t limit = std::max<int64_t>(shape[axis], 0);
    int64_t i = 0;
    while (i < size_ && static_cast<uint64_t>(index[i * rank_ + axis]) < limit) ++i;
    GN_REQUIRE(i == size_, "index ", (*this)[i], " is outside shape ", shape);
  }
  return OkStatus();
}

Status IndexList::CheckSorted() const {
  for (int64_t i = 1; i < size_; ++i) {
    GN_REQUIRE((*this)[i - 1] < (*this)[i], "index ", (*this)[i], " is repeated or out of order");
  }
  return OkStatus();
}

Status IndexList::SetOutput(KernelContext& context, int output) const {
  if (shared_.valid()) return context.SetOutputConverted(output, shared_);
  return SetOutputToInts(context, output, {size_, rank_}, flat_);
}

StatusOr<SparseTensor> SparseTensor::FromInputs(const KernelContext& context, int first,
                                                int stride) {
  GN_ASSIGN_OR_RETURN(Dims shape, IntVectorInput(context, first + 2 * stride));
  GN_REQUIRE(!shape.empty() && shape.size() <= kMaxRank && PartialShape(shape).is_known(), shape,
             " is not the shape of a sparse tensor");
  GN_ASSIGN_OR_RETURN(IndexList indices, IndexList::FromInput(context, first, shape.size()));
  GN_RETURN_IF_ERROR(indices.CheckInside(shape));
  const Tensor& values = context.input(first + stride);
  GN_REQUIRE(values.shape() == Shape{indices.size()}, indices.size(),
             " indices cannot have values of shape ", values.shape());
  return SparseTensor{std::move(indices), values, std::move(shape)};
}

StatusOr<Dims> RowSplitsInput(const KernelContext& context, int input, int64_t elements) {
  GN_ASSIGN_OR_RETURN(Dims splits, IntVectorInput(context, input));
  GN_REQUIRE(!splits.empty() && splits[0] == 0 && std::is_sorted(splits.begin(), splits.end()) &&
                 splits.back() <= elements,
             "row splits ", context.input(input).ToString(8), " must rise from 0 to at most ",
             elements);
  return splits;
}

void Unflatten(int64_t place, DimSpan shape, Dims& index) {
  if (shape.empty()) return;
  for (size_t axis = shape.size(); --axis > 0;) {
    const int64_t outer = place / shape[axis];
    index[axis] = place - outer * shape[axis];
    place = outer;
  }
  index[0] = place;
}

}  // namespace grapnel
