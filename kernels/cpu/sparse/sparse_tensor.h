// Reads and writes the indices, values and dense shape that make a sparse tensor.
#pragma once

#include <cstring>
#include <vector>

#include "kernels/cpu/array/array_support.h"

namespace grapnel {

// Index tuples of one length, one after another.
class IndexList {
 public:
  explicit IndexList(size_t rank) : rank_(static_cast<int64_t>(rank)) {}
  // Shares `indices`, a matrix of int64.
  explicit IndexList(Tensor indices)
      : rank_(indices.dim(1)), size_(indices.dim(0)), shared_(std::move(indices)) {}
  // An input that must be a matrix of integers with `rank` columns.
  static StatusOr<IndexList> FromInput(const KernelContext& context, int input, int64_t rank);

  int64_t size() const { return size_; }
  const int64_t* data() const { return shared_.valid() ? shared_.data<int64_t>() : flat_.data(); }
  DimSpan operator[](int64_t i) const { return DimSpan(data() + i * rank_, rank_); }
  void Reserve(int64_t entries);
  void Add(DimSpan index) {
    if (shared_.valid()) Reserve(size_ + 1);
    for (const int64_t coordinate : index) flat_.push_back(coordinate);
    ++size_;
  }
  // The entries in row-major order; equal ones keep theirs.
  std::vector<int64_t> SortedOrder() const;
  IndexList Picked(DimSpan entries) const;

  Status CheckInside(DimSpan shape) const;
  // That the entries are in row-major order, and none is repeated.
  Status CheckSorted() const;
  Status SetOutput(KernelContext& context, int output) const;

 private:
  int64_t rank_;
  int64_t size_ = 0;
  Tensor shared_;  // Where valid, it holds the tuples instead of `flat_`.
  std::vector<int64_t> flat_;
};

// Copies single elements between tensors of one dtype, the usual sizes without a call.
class ElementCopier {
 public:
  ElementCopier(const Tensor& from, Tensor& to)
      : dtype_(to.dtype()), width_(SizeOf(dtype_)), from_(from.data()), to_(to.mutable_data()) {}

  void operator()(int64_t source, int64_t target) const {
    if (width_ == 4) {
      std::memcpy(to_ + 4 * target, from_ + 4 * source, 4);
    } else if (width_ == 8) {
      std::memcpy(to_ + 8 * target, from_ + 8 * source, 8);
    } else {
      CopyElements(dtype_, from_ + width_ * source, to_ + width_ * target, 1);
    }
  }

 private:
  const DType dtype_;
  const int64_t width_;  // Strings and objects are wider than 8.
  const char* const from_;
  char* const to_;
};

// Every index lies inside `shape`.
struct SparseTensor {
  // The three inputs lie `stride` apart.
  static StatusOr<SparseTensor> FromInputs(const KernelContext& context, int first, int stride = 1);

  int64_t size() const { return indices.size(); }
  int rank() const { return static_cast<int>(shape.size()); }

  IndexList indices;
  Tensor values;
  Dims shape;
};

// An input that marks off rows among `elements` elements: it starts at zero and never falls.
StatusOr<Dims> RowSplitsInput(const KernelContext& context, int input, int64_t elements);

// The place of an index, in row-major order. The shape's elements can be counted.
inline int64_t FlatIndex(DimSpan index, DimSpan shape) {
  if (shape.size() == 2) return index[0] * shape[1] + index[1];
  int64_t place = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) place = place * shape[axis] + index[axis];
  return place;
}
// The reverse, into the start of `index`.
void Unflatten(int64_t place, DimSpan shape, Dims& index);

}  // namespace grapnel
