// Arithmetic on sparse tensors.
#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "base/dispatch.h"
#include "base/kernel_scope.h"
#include "base/numeric_types.h"
#include "kernels/compute/copy/combine.h"
#include "kernels/cpu/bound_kernel.h"
#include "kernels/cpu/sparse/sparse_tensor.h"

namespace grapnel {
namespace {

using enum Combination;

// The distinct indices of a list, in row-major order, and which of them each entry has.
struct Groups {
  IndexList indices;
  std::vector<int64_t> group_of;
};

Groups GroupEqual(const IndexList& list, size_t rank) {
  Groups groups{IndexList(rank), std::vector<int64_t>(list.size())};
  IndexList& distinct = groups.indices;
  distinct.Reserve(list.size());
  for (const int64_t i : list.SortedOrder()) {
    if (distinct.size() == 0 || distinct[distinct.size() - 1] != list[i]) distinct.Add(list[i]);
    groups.group_of[i] = distinct.size() - 1;
  }
  return groups;
}

// One value for each of `count` groups: the combination of its entries, or zero.
StatusOr<Tensor> ReduceGroups(Combination how, const Tensor& values, DimSpan group_of,
                              int64_t count) {
  GN_ASSIGN_OR_RETURN(const Combiner combine, Combiner::For(how, values.dtype()));
  GN_ASSIGN_OR_RETURN(Tensor result, Tensor::Zeros(values.dtype(), {count}));
  const ElementCopier copy(values, result);
  std::vector<uint8_t> started(count);
  for (int64_t i = 0; i < values.size(); ++i) {
    const int64_t group = group_of[i];
    started[group] ? combine(values, i, result, group, 1) : copy(i, group);
    started[group] = true;
  }
  return result;
}

// Two sparse inputs, combined wherever either has an entry.
struct Union {
  SparseTensor result;
  std::vector<int64_t> shared;  // The entries that both have.
};

// With its entries in row-major order, and equal ones summed.
StatusOr<SparseTensor> CanonicalInput(const KernelContext& context, int first) {
  GN_ASSIGN_OR_RETURN(SparseTensor input, SparseTensor::FromInputs(context, first));
  if (input.indices.CheckSorted().ok()) return input;
  Groups groups = GroupEqual(input.indices, input.rank());
  GN_ASSIGN_OR_RETURN(input.values,
                      ReduceGroups(kAdd, input.values, groups.group_of, groups.indices.size()));
  input.indices = std::move(groups.indices);
  return input;
}

StatusOr<Union> CombineInputs(KernelContext& context, Combination how) {
  GN_ASSIGN_OR_RETURN(const SparseTensor a, CanonicalInput(context, 0));
  GN_ASSIGN_OR_RETURN(const SparseTensor b, CanonicalInput(context, 3));
  GN_REQUIRE(a.shape == b.shape, "shapes ", a.shape, " and ", b.shape, " must be equal");
  const DType dtype = a.values.dtype();
  GN_ASSIGN_OR_RETURN(const Combiner combine, Combiner::For(how, dtype));
  const int64_t most = a.size() + b.size(), rank = a.rank();
  GN_ASSIGN_OR_RETURN(Tensor indices, context.Scratch(DType::kInt64, {most, rank}));
  GN_ASSIGN_OR_RETURN(Tensor left, context.Scratch(dtype, {most}));
  GN_ASSIGN_OR_RETURN(Tensor right, context.Scratch(dtype, {most}));
  FillWithZeros(left);
  FillWithZeros(right);
  const ElementCopier copy_left(a.values, left), copy_right(b.values, right);
  std::vector<int64_t> shared;
  int64_t count = 0, *merged = indices.mutable_data<int64_t>();
  for (int64_t i = 0, j = 0; i < a.size() || j < b.size(); ++count) {
    const int64_t *x = a.indices.data() + i * rank, *y = b.indices.data() + j * rank;
    int64_t order = (i == a.size()) - (j == b.size());
    for (int64_t axis = 0; order == 0 && axis < rank; ++axis) order = x[axis] - y[axis];
    for (int64_t axis = 0; axis < rank; ++axis) *merged++ = (order <= 0 ? x : y)[axis];
    if (order <= 0) copy_left(i++, count);
    if (order >= 0) copy_right(j++, count);
    if (order == 0) shared.push_back(count);
  }
  combine(right, 0, left, 0, count);
  return Union{{IndexList(indices.Rows(0, count)), left.Rows(0, count), a.shape},
               std::move(shared)};
}

Status SparseAdd(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const double threshold, context.RealInput(6));
  GN_ASSIGN_OR_RETURN(const Union both, CombineInputs(context, kAdd));
  const SparseTensor& sum = both.result;
  GN_REQUIRE(IsPlain(sum.values.dtype()), "cannot add ", sum.values.dtype(), " values");
  GN_RETURN_IF_ERROR(SetOutputToInts(context, 2, sum.shape));
  std::vector<int64_t> dropped;
  for (const int64_t i : both.shared) {
    Complex128 value;
    ConvertElements(sum.values.dtype(), sum.values.data() + i * SizeOf(sum.values.dtype()),
                    DType::kComplex128, &value, 1);
    if (!(std::abs(value) >= threshold)) dropped.push_back(i);
  }
  if (dropped.empty()) {
    context.output(1) = sum.values;
    return sum.indices.SetOutput(context, 0);
  }
  std::vector<int64_t> kept;
  for (int64_t i = 0, next = 0; i < sum.size(); ++i) {
    next < dropped.size() && dropped[next] == i ? void(++next) : kept.push_back(i);
  }
  GN_RETURN_IF_ERROR(sum.indices.Picked(kept).SetOutput(context, 0));
  return SetOutputToRows(context, 1, sum.values, kept);
}

Status SparseExtreme(KernelContext& context, Combination how) {
  GN_ASSIGN_OR_RETURN(const Union both, CombineInputs(context, how));
  context.output(1) = both.result.values;
  return both.result.indices.SetOutput(context, 0);
}

// Input 0 is the gradient of the entries that input 3 lists. Gives each entry of input `1 +
// output`, moved back by `start`, its share, which is zero where it was dropped.
Status PassGradientBack(KernelContext& context, int output, DimSpan start) {
  const Tensor& gradient = context.input(0);
  GN_ASSIGN_OR_RETURN(IndexList all, IndexList::FromInput(context, 3, start.size()));
  GN_REQUIRE(!start.empty() && gradient.shape() == Shape{all.size()}, "a gradient of shape ",
             gradient.shape(), " does not suit indices of shape ", context.input(3).shape());
  GN_ASSIGN_OR_RETURN(const IndexList wanted,
                      IndexList::FromInput(context, 1 + output, start.size()));
  Dims index(start.size());
  for (int64_t i = 0; i < wanted.size(); ++i) {
    for (size_t axis = 0; axis < start.size(); ++axis) {
      GN_REQUIRE(!__builtin_sub_overflow(wanted[i][axis], start[axis], &index[axis]), "index ",
                 wanted[i], " overflows");
    }
    all.Add(index);
  }
  const Groups groups = GroupEqual(all, start.size());
  GN_ASSIGN_OR_RETURN(const Tensor by_group,
                      ReduceGroups(kAssign, gradient, groups.group_of, groups.indices.size()));
  return SetOutputToRows(context, output, by_group, DimSpan(groups.group_of).last(wanted.size()));
}

Status SparseAddGrad(KernelContext& context) {
  const Tensor& indices = context.input(3);
  GN_REQUIRE(indices.rank() == 2 && indices.dim(1) <= kMaxRank, "indices cannot have shape ",
             indices.shape());
  const Dims origin(indices.dim(1), 0);
  GN_RETURN_IF_ERROR(PassGradientBack(context, 0, origin));
  return PassGradientBack(context, 1, origin);
}

Status SparseSliceGrad(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const Dims start, IntVectorInput(context, 2));
  return PassGradientBack(context, 0, start);
}

Status CombineWithDense(KernelContext& context, Combination how) {
  GN_ASSIGN_OR_RETURN(const SparseTensor input, SparseTensor::FromInputs(context, 0));
  const Tensor& dense = context.input(3);
  GN_ASSIGN_OR_RETURN(const StridedView view, BroadcastView(dense.shape(), input.shape));
  GN_ASSIGN_OR_RETURN(const Combiner combine, Combiner::For(how, dense.dtype()));
  GN_ASSIGN_OR_RETURN(context.output(0), input.values.Clone(context.allocator()));
  for (int64_t i = 0; i < input.size(); ++i) {
    int64_t place = 0;
    for (int axis = 0; axis < input.rank(); ++axis) {
      place += input.indices[i][axis] * view.axes()[axis].stride;
    }
    GN_REQUIRE(how != kDivide || !IsInteger(dense.dtype()) || dense.IntAt(place) != 0,
               "integer division by zero");
    combine(dense, place, context.output(0), i, 1);
  }
  return OkStatus();
}

template <Combination kHow>
Status SparseDenseCwise(KernelContext& context) {
  return CombineWithDense(context, kHow);
}

Status SparseTensorDenseAdd(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const SparseTensor input, SparseTensor::FromInputs(context, 0));
  const Tensor& dense = context.input(3);
  GN_REQUIRE(input.shape == dense.shape(), "shapes ", input.shape, " and ", dense.shape(),
             " must be equal");
  GN_ASSIGN_OR_RETURN(const Combiner add, Combiner::For(kAdd, dense.dtype()));
  GN_ASSIGN_OR_RETURN(context.output(0), dense.Clone(context.allocator()));
  for (int64_t i = 0; i < input.size(); ++i) {
    add(input.values, i, context.output(0), FlatIndex(input.indices[i], input.shape), 1);
  }
  return OkStatus();
}

Status SparseReduce(KernelContext& context, Combination how) {
  GN_ASSIGN_OR_RETURN(const SparseTensor input, SparseTensor::FromInputs(context, 0));
  std::vector<bool> is_reduced(input.rank());
  for (const int64_t given : context.input(3).ToInts()) {
    GN_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given, input.rank()));
    is_reduced[axis] = true;
  }
  const bool keeps_dims = context.attr("keep_dims").boolean();
  const auto reduce = [&](DimSpan dims, int64_t stand_in) {
    Dims left;
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (keeps_dims || !is_reduced[axis]) left.push_back(is_reduced[axis] ? stand_in : dims[axis]);
    }
    return left;
  };
  const Dims shape = reduce(input.shape, 1);
  IndexList reduced(shape.size());
  for (int64_t i = 0; i < input.size(); ++i) reduced.Add(reduce(input.indices[i], 0));
  const Groups groups = GroupEqual(reduced, shape.size());
  GN_ASSIGN_OR_RETURN(const Tensor values,
                      ReduceGroups(how, input.values, groups.group_of, groups.indices.size()));
  if (context.num_outputs() == 3) {
    context.output(1) = values;
    GN_RETURN_IF_ERROR(groups.indices.SetOutput(context, 0));
    return SetOutputToInts(context, 2, shape);
  }
  GN_ASSIGN_OR_RETURN(context.output(0), Tensor::Zeros(values.dtype(), shape));
  for (int64_t i = 0; i < values.size(); ++i) {
    CopyRange(values, i, context.output(0), FlatIndex(groups.indices[i], shape), 1);
  }
  return OkStatus();
}

// The results come in row-major order, whatever the order of the entries.
Status SparseSoftmax(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const SparseTensor input, SparseTensor::FromInputs(context, 0));
  GN_REQUIRE(input.rank() >= 2 && input.values.dtype() == DType::kDouble,
             "needs floats of rank 2 or more, not ", context.attr("T").type(), input.shape);
  const std::vector<int64_t> order = input.indices.SortedOrder();
  GN_RETURN_IF_ERROR(SetOutputToRows(context, 0, input.values, order));
  const auto row_of = [&](int64_t i) { return input.indices[order[i]].first(input.rank() - 1); };
  for (int64_t begin = 0, end = 0; begin < input.size(); begin = end) {
    while (end < input.size() && row_of(end) == row_of(begin)) ++end;
    const absl::Span<double> row(context.output(0).mutable_data<double>() + begin, end - begin);
    const double largest = *std::max_element(row.begin(), row.end());
    double sum = 0;
    for (double& value : row) sum += value = std::exp(value - largest);
    for (double& value : row) value /= sum;
  }
  return OkStatus();
}

template <typename T>
T ConjugateIf(bool conjugates, T value) {
  if constexpr (IsComplex(kDTypeOf<T>)) return conjugates ? std::conj(value) : value;
  return value;
}

Status SparseTensorDenseMatMul(KernelContext& context) {
  GN_RETURN_IF_ERROR(AllocateEveryOutput(context));
  GN_ASSIGN_OR_RETURN(const SparseTensor a, SparseTensor::FromInputs(context, 0));
  const bool adjoint_a = context.attr("adjoint_a").boolean();
  const bool adjoint_b = context.attr("adjoint_b").boolean();
  const Tensor& b = context.input(3);
  Tensor& product = context.output(0);
  FillWithZeros(product);
  const int64_t columns = product.dim(1);
  const int64_t step = adjoint_b ? b.dim(1) : 1;
  const DType dtype = b.dtype() == DType::kInt64 ? DType::kUint64 : b.dtype();  // To wrap around.
  return Dispatch<float, double, uint64_t, Complex128>(dtype, [&]<typename T>() {
    CancellationPoller poller;
    for (int64_t i = 0; i < a.size(); ++i) {
      poller.Count(columns);
      const T weight = ConjugateIf(adjoint_a, a.values.data<T>()[i]);
      const T* from = b.data<T>() + a.indices[i][!adjoint_a] * (adjoint_b ? 1 : columns);
      T* to = product.mutable_data<T>() + a.indices[i][adjoint_a] * columns;
      if (!adjoint_b) {
        // Rows of a large table are seldom in the cache.
        constexpr int64_t kAhead = 8;
        const T* later =
            b.data<T>() + a.indices[std::min(i + kAhead, a.size() - 1)][!adjoint_a] * columns;
        for (int64_t j = 0; j < std::min<int64_t>(columns, 64); j += 16)
          __builtin_prefetch(later + j);
        for (int64_t j = 0; j < columns; ++j) to[j] += weight * from[j];
        continue;
      }
      for (int64_t j = 0; j < columns; ++j) to[j] += weight * ConjugateIf(true, from[j * step]);
    }
    return OkStatus();
  });
}

}  // namespace

void RegisterSparseMathKernels(KernelRegistry& kernels) {
  kernels.Add("SparseAdd", SparseAdd);
  kernels.Add("SparseAddGrad", SparseAddGrad);
  kernels.Add("SparseSliceGrad", SparseSliceGrad);
  kernels.Add("SparseSparseMaximum", Bound<SparseExtreme, kMax>);
  kernels.Add("SparseSparseMinimum", Bound<SparseExtreme, kMin>);
  kernels.Add("SparseDenseCwiseAdd", SparseDenseCwise<kAdd>);
  kernels.Add("SparseDenseCwiseMul", SparseDenseCwise<kMultiply>);
  kernels.Add("SparseDenseCwiseDiv", SparseDenseCwise<kDivide>);
  kernels.Add("SparseTensorDenseAdd", SparseTensorDenseAdd);
  for (const char* form : {"", "Sparse"}) {
    kernels.Add(Str("SparseReduceSum", form), Bound<SparseReduce, kAdd>, kHalvesAsFloat);
    kernels.Add(Str("SparseReduceMax", form), Bound<SparseReduce, kMax>, kHalvesAsFloat);
  }
  kernels.Add("SparseSoftmax", SparseSoftmax, kFloatsAsDouble);
  kernels.Add("SparseTensorDenseMatMul", SparseTensorDenseMatMul,
              kHalvesAsFloat | kIntsAsInt64 | kComplexAsDouble);
}

}  // namespace grapnel
