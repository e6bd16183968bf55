// Kernels on ragged tensors, whose rows are marked off in a vector of values.
#include "kernels/cpu/sparse/ragged.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/dispatch.h"
#include "kernels/cpu/array/fill_range.h"
#include "kernels/cpu/sparse/sparse_tensor.h"
#include "ops/array/array_geometry.h"

namespace grapnel {
namespace {

int64_t LongestRow(DimSpan splits) {
  int64_t longest = 0;
  for (size_t i = 1; i < splits.size(); ++i) longest = std::max(longest, splits[i] - splits[i - 1]);
  return longest;
}

// Gives the size of the usual range, of integers in steps of one, without RangeSize's cost.
template <typename T>
bool IsUnitRange(T start, T limit, T delta, int64_t& size) {
  if constexpr (std::is_integral_v<T>) {
    if (delta != 1 || start < 0) return false;
    size = limit > start ? limit - start : 0;
  }
  return std::is_integral_v<T>;
}

Status RaggedRange(KernelContext& context) {
  PartialShape vectors;
  for (int i = 0; i < 3; ++i) {
    const Tensor& input = context.input(i);
    GN_REQUIRE(input.rank() <= 1, "input ", i, " must be a scalar or vector, not ",
               input.ToString());
    if (input.rank() == 1) {
      GN_ASSIGN_OR_RETURN(vectors, vectors.Merge(input.shape()));
    }
  }
  const int64_t rows = vectors.has_rank() ? vectors.dim(0) : 1;
  return Dispatch<float, double, int32_t, int64_t>(context.output_type(1), [&]<typename T>() {
    const auto element = [&](int i, int64_t row) {
      return context.input(i).data<T>()[row * context.input(i).rank()];
    };
    std::vector<int64_t> splits(rows + 1);
    for (int64_t row = 0; row < rows; ++row) {
      const T start = element(0, row), limit = element(1, row), delta = element(2, row);
      int64_t size = 0;
      if (!IsUnitRange(start, limit, delta, size) &&
          !((static_cast<double>(limit) - start) * delta < 0)) {
        GN_ASSIGN_OR_RETURN(
            size, RangeSize(Tensor::Scalar(start), Tensor::Scalar(limit), Tensor::Scalar(delta)));
      }
      splits[row + 1] = AddDims(splits[row], size);
    }
    GN_RETURN_IF_ERROR(context.AllocateOutput(1, {splits.back()}));
    T* values = context.output(1).mutable_data<T>();
    for (int64_t row = 0; row < rows; ++row) {
      FillRange(element(0, row), element(2, row), splits[row + 1] - splits[row],
                values + splits[row]);
    }
    return SetOutputToInts(context, 0, splits);
  });
}

Status RaggedGather(KernelContext& context) {
  const int levels = context.num_inputs() - 2;
  GN_ASSIGN_OR_RETURN(const std::vector<Dims> nested, NestedSplits(context, levels));
  GN_ASSIGN_OR_RETURN(const Tensor indices, IndexInput(context, levels + 1, nested[0].size() - 1));
  const int uniform_levels = std::max(indices.rank() - 1, 0);
  GN_REQUIRE(indices.rank() > 0 && context.num_outputs() == uniform_levels + levels + 1,
             "indices of shape ", indices.shape(), " do not suit the number of outputs");
  int output = 0;
  for (int axis = 1; axis <= uniform_levels; ++axis, ++output) {
    const AxisSplit split(indices.shape(), axis);
    GN_ASSIGN_OR_RETURN(Tensor splits, context.Scratch(DType::kInt64, {AddDims(split.outer, 1)}));
    for (int64_t i = 0; i < splits.size(); ++i) splits.mutable_data<int64_t>()[i] = i * split.size;
    GN_RETURN_IF_ERROR(context.SetOutputConverted(output, splits));
  }
  Tensor rows = indices;
  for (const Dims& from : nested) {
    Dims splits{0};
    for (const int64_t row : rows.values<int64_t>()) {
      splits.push_back(AddDims(splits.back(), from[row + 1] - from[row]));
    }
    GN_ASSIGN_OR_RETURN(Tensor children, context.Scratch(DType::kInt64, {splits.back()}));
    int64_t* child = children.mutable_data<int64_t>();
    for (const int64_t row : rows.values<int64_t>()) {
      for (int64_t i = from[row]; i < from[row + 1]; ++i) *child++ = i;
    }
    rows = std::move(children);
    GN_RETURN_IF_ERROR(SetOutputToInts(context, output++, splits));
  }
  return SetOutputToRows(context, output, context.input(levels), rows.values<int64_t>());
}

Status RaggedTensorToSparse(KernelContext& context) {
  const int levels = context.num_inputs() - 1;
  GN_ASSIGN_OR_RETURN(const std::vector<Dims> nested, NestedSplits(context, levels));
  const Tensor& values = context.input(levels);
  Dims shape{static_cast<int64_t>(nested[0].size()) - 1};
  for (const Dims& splits : nested) shape.push_back(LongestRow(splits));
  const DimSpan inner = DimSpan(values.shape()).subspan(1);
  shape.insert(shape.end(), inner.begin(), inner.end());
  GN_RETURN_IF_ERROR(
      context.AllocateOutput(0, {values.size(), static_cast<int64_t>(shape.size())}));
  const int64_t length = RowLength(values);
  const int64_t rank = std::ssize(shape), count = length > 0 ? values.dim(0) : 0;
  GN_REQUIRE(count <= nested.back().back(), "row splits end at ", nested.back().back(),
             ", before the ", count, " values do");
  int64_t* index = context.output(0).mutable_data<int64_t>();
  // The row that each outer level has reached. Rows of the innermost go in order.
  std::vector<int64_t> rows(levels), coordinates(levels);
  Dims within(inner.size());
  const DimSpan innermost = nested.back();
  for (int64_t row = 0; row + 1 < innermost.size() && innermost[row] < count; ++row) {
    const int64_t size = (innermost[row + 1] - innermost[row]) * length;
    if (size == 0) continue;
    coordinates[0] = row;
    for (int level = levels - 2; level >= 0; --level) {
      const Dims& splits = nested[level];
      GN_REQUIRE(coordinates[0] < splits.back(), "row splits end at ", splits.back(), ", before ",
                 coordinates[0]);
      while (splits[rows[level] + 1] <= coordinates[0]) ++rows[level];
      coordinates[level + 1] = coordinates[0] - splits[rows[level]];
      coordinates[0] = rows[level];
    }
    for (int level = 0; level < levels; ++level) {
      const int64_t coordinate = coordinates[level];
      for (int64_t i = 0; i < size; ++i) index[i * rank + level] = coordinate;
    }
    for (int64_t i = 0; i < size; ++i, index += rank) {
      index[levels] = length == 1 ? i : i / length;
      if (inner.empty()) continue;
      Unflatten(i % length, inner, within);
      std::copy(within.begin(), within.end(), index + levels + 1);
    }
  }
  context.output(1) = values.Reshaped({values.size()});
  return SetOutputToInts(context, 2, shape);
}

// The elements of one level that make one row.
struct RaggedRow {
  int64_t row, begin, size;
};
using Partition = std::vector<RaggedRow>;

StatusOr<Partition> PartitionInput(const KernelContext& context, int input, const std::string& type,
                                   int64_t elements) {
  Partition partition;
  if (type == "ROW_SPLITS") {
    GN_ASSIGN_OR_RETURN(const Dims splits, RowSplitsInput(context, input, elements));
    for (int64_t row = 0; row + 1 < splits.size(); ++row) {
      partition.push_back({row, splits[row], splits[row + 1] - splits[row]});
    }
    return partition;
  }
  GN_REQUIRE(type == "VALUE_ROWIDS", "row partition type '", type, "' is not supported here");
  GN_ASSIGN_OR_RETURN(const Dims rows, IntVectorInput(context, input));
  for (int64_t i = 0; i < rows.size(); ++i) {
    if (i == 0 || rows[i] != rows[i - 1]) partition.push_back({rows[i], i, 0});
    ++partition.back().size;
  }
  return partition;
}

// The levels of RaggedTensorToTensor's input, outermost first, and the shape that holds them all.
StatusOr<std::vector<Partition>> ReadPartitions(const KernelContext& context, Dims& shape) {
  constexpr int kFirst = 3;
  constexpr int64_t kMostRows = std::numeric_limits<int32_t>::max();
  const std::vector<std::string>& types = context.attr("row_partition_types").strings();
  const int skipped = !types.empty() && types[0] == "FIRST_DIM_SIZE";
  GN_REQUIRE(types.size() == context.num_inputs() - kFirst && types.size() > skipped &&
                 (skipped || types[0] == "ROW_SPLITS") && context.input(1).rank() > 0,
             "row_partition_types do not suit the inputs");
  std::vector<Partition> levels(types.size() - skipped);
  shape = context.input(1).shape();
  int64_t elements = shape[0];
  shape[0] = 0;
  shape.insert(shape.begin(), levels.size(), 0);
  for (size_t level = levels.size(); level-- > 0;) {
    const int input = kFirst + skipped + static_cast<int>(level);
    const std::string& type = types[skipped + level];
    GN_ASSIGN_OR_RETURN(levels[level], PartitionInput(context, input, type, elements));
    for (const RaggedRow& row : levels[level]) {
      shape[level + 1] = std::max(shape[level + 1], row.size);
    }
    // Row ids do not say how many rows there are.
    elements = type == "ROW_SPLITS" ? context.input(input).size() - 1 : kMostRows;
  }
  GN_ASSIGN_OR_RETURN(shape[0], skipped ? context.IntInput(kFirst) : elements);
  return levels;
}

Status RaggedTensorToTensor(KernelContext& context) {
  Dims shape;
  GN_ASSIGN_OR_RETURN(const std::vector<Partition> levels, ReadPartitions(context, shape));
  const Tensor &wanted = context.input(0), &values = context.input(1);
  for (int axis = 0; wanted.rank() > 0 && axis < shape.size(); ++axis) {
    GN_REQUIRE(wanted.size() == shape.size() &&
                   (axis <= levels.size() || MergeDims(wanted.IntAt(axis), shape[axis]).ok()),
               "a ragged tensor of shape ", shape, " cannot be given shape ", wanted.ToInts());
    if (wanted.IntAt(axis) >= 0) shape[axis] = wanted.IntAt(axis);
  }
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, shape));
  Tensor& output = context.output(0);
  GN_ASSIGN_OR_RETURN(const StridedView padding, BroadcastView(context.input(2).shape(), shape));
  CopyView(context.input(2), padding, output, context.pool());
  if (output.size() == 0) return OkStatus();
  const int64_t length = RowLength(values);
  // Where each row of the level starts among the output's, or -1 for one that is cut off.
  std::vector<int64_t> places(shape[0]);
  std::iota(places.begin(), places.end(), int64_t{0});
  for (size_t level = 0; level < levels.size(); ++level) {
    std::vector<int64_t> next;
    for (const auto [row, begin, size] : levels[level]) {
      if (row < 0 || row >= std::ssize(places) || places[row] < 0) continue;
      const int64_t place = places[row] * shape[level + 1], kept = std::min(size, shape[level + 1]);
      if (level + 1 < levels.size()) {
        next.resize(begin + kept, -1);
        std::iota(next.begin() + begin, next.end(), place);
      } else if (begin < values.dim(0)) {
        CopyRange(values, begin * length, output, place * length,
                  std::min(kept, values.dim(0) - begin) * length);
      }
    }
    places = std::move(next);
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::vector<Dims>> NestedSplits(const KernelContext& context, int levels) {
  const Tensor& values = context.input(levels);
  GN_REQUIRE(levels > 0 && values.rank() > 0, "needs row splits, and values that are not a scalar");
  std::vector<Dims> nested(levels);
  int64_t below = values.dim(0);
  for (int level = levels - 1; level >= 0; --level) {
    GN_ASSIGN_OR_RETURN(nested[level], RowSplitsInput(context, level, below));
    below = static_cast<int64_t>(nested[level].size()) - 1;
  }
  return nested;
}

void RegisterRaggedKernels(KernelRegistry& kernels) {
  kernels.Add("RaggedRange", RaggedRange, kHalvesAsFloat);
  kernels.Add("RaggedGather", RaggedGather);
  kernels.Add("RaggedTensorToSparse", RaggedTensorToSparse);
  kernels.Add("RaggedTensorToTensor", RaggedTensorToTensor);
}

}  // namespace grapnel
