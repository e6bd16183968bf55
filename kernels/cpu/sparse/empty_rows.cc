// Kernels that give each empty row of a sparse or ragged tensor one default value.
#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/compute/copy/combine.h"
#include "kernels/cpu/sparse/sparse_tensor.h"

namespace grapnel {
namespace {

// Whether the entries are in order of their rows, and no row is empty.
bool CoversEveryRow(const SparseTensor& input) {
  const int64_t *index = input.indices.data(), rank = input.rank();
  int64_t last = -1;
  for (int64_t i = 0; i < input.size(); last = index[rank * i++]) {
    if (static_cast<uint64_t>(index[rank * i] - last) > 1) return false;
  }
  return last + 1 == input.shape[0];
}

Status FillEmptyRows(KernelContext& context, const SparseTensor& input) {
  GN_REQUIRE(context.input(3).rank() == 0, "the default must be a scalar, not ",
             context.input(3).ToString());
  const int64_t rows = input.shape[0];
  GN_RETURN_IF_ERROR(context.AllocateOutput(2, {rows}));
  GN_RETURN_IF_ERROR(context.AllocateOutput(3, {input.size()}));
  if (CoversEveryRow(input)) {
    FillWithZeros(context.output(2));
    int64_t* places = context.output(3).mutable_data<int64_t>();
    std::iota(places, places + input.size(), int64_t{0});
    context.output(1) = input.values;
    return input.indices.SetOutput(context, 0);
  }
  // First each row's count, and then where its next entry goes.
  GN_ASSIGN_OR_RETURN(Tensor cursors, Tensor::Zeros(DType::kInt64, {rows}));
  int64_t* next = cursors.mutable_data<int64_t>();
  for (int64_t i = 0; i < input.size(); ++i) ++next[input.indices[i][0]];
  int64_t total = 0;
  for (int64_t row = 0; row < rows; ++row) {
    context.output(2).mutable_data<bool>()[row] = next[row] == 0;
    total += std::max<int64_t>(std::exchange(next[row], total), 1);
  }
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, {total, input.rank()}));
  GN_RETURN_IF_ERROR(context.AllocateOutput(1, {total}));
  FillWithZeros(context.output(0));
  FillWith(context.input(3), context.output(1), context.pool());
  int64_t* indices = context.output(0).mutable_data<int64_t>();
  for (int64_t row = 0; row < rows; ++row) indices[next[row] * input.rank()] = row;
  const ElementCopier copy(input.values, context.output(1));
  for (int64_t i = 0; i < input.size(); ++i) {
    const DimSpan index = input.indices[i];
    const int64_t place = context.output(3).mutable_data<int64_t>()[i] = next[index[0]]++;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      indices[place * index.size() + axis] = index[axis];
    }
    copy(i, place);
  }
  return OkStatus();
}

Status SparseFillEmptyRows(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const SparseTensor input, SparseTensor::FromInputs(context, 0));
  return FillEmptyRows(context, input);
}

// Row ids are the indices of a sparse vector.
Status RaggedFillEmptyRows(KernelContext& context) {
  const Tensor& values = context.input(1);
  GN_ASSIGN_OR_RETURN(const Dims row_ids, IntVectorInput(context, 0));
  GN_ASSIGN_OR_RETURN(const int64_t rows, context.IntInput(2));
  GN_REQUIRE(values.rank() == 1 && values.size() == row_ids.size(), "needs a value for each of ",
             row_ids.size(), " row ids, not ", values.ToString());
  SparseTensor input{IndexList(1), values, {rows}};
  for (const int64_t row : row_ids) input.indices.Add({row});
  GN_RETURN_IF_ERROR(input.indices.CheckInside(input.shape));
  GN_RETURN_IF_ERROR(FillEmptyRows(context, input));
  context.output(0).Reshape({context.output(0).size()});
  return OkStatus();
}

Status FillEmptyRowsGrad(KernelContext& context) {
  const Tensor& gradient = context.input(1);
  GN_REQUIRE(context.input(0).rank() == 1 && gradient.rank() == 1, "needs vectors, not shapes ",
             context.input(0).shape(), " and ", gradient.shape());
  GN_ASSIGN_OR_RETURN(const Tensor places, IndexInput(context, 0, gradient.size()));
  GN_ASSIGN_OR_RETURN(const Combiner add, Combiner::For(Combination::kAdd, gradient.dtype()));
  GN_ASSIGN_OR_RETURN(context.output(1), Tensor::Zeros(gradient.dtype(), {}));
  std::vector<bool> is_original(gradient.size());
  for (const int64_t place : places.values<int64_t>()) is_original[place] = true;
  for (int64_t i = 0; i < gradient.size(); ++i) {
    if (!is_original[i]) add(gradient, i, context.output(1), 0, 1);
  }
  return SetOutputToRows(context, 0, gradient, places.values<int64_t>());
}

}  // namespace

void RegisterEmptyRowKernels(KernelRegistry& kernels) {
  kernels.Add("SparseFillEmptyRows", SparseFillEmptyRows);
  kernels.Add("RaggedFillEmptyRows", RaggedFillEmptyRows);
  kernels.Add("SparseFillEmptyRowsGrad", FillEmptyRowsGrad);
  kernels.Add("RaggedFillEmptyRowsGrad", FillEmptyRowsGrad);
}

}  // namespace grapnel
