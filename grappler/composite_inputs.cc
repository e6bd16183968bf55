#include "grappler/composite_inputs.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/convert.h"
#include "graph/checked_names.h"

namespace grapnel {
namespace {

// Where a name lies among its siblings. TensorFlow 2 calls the parts x, x_1, x_2; a signature's
// composite tensor has x/0, x/1; and TensorFlow 1 names each part after what it is.
struct Place {
  auto operator<=>(const Place&) const = default;

  std::string stem;
  int64_t ordinal = 0;
};

std::optional<Place> NumberedPlace(absl::string_view name) {
  const size_t mark = name.find_last_of("_/");
  Place place{std::string(name.substr(0, mark))};
  if (mark == name.npos || !absl::SimpleAtoi(name.substr(mark + 1), &place.ordinal)) return {};
  return place;
}

std::optional<Place> NamedPlace(absl::string_view name) {
  constexpr std::pair<absl::string_view, int> kParts[] = {
      {"indices", 0}, {"flat_values", 1}, {"values", 1}, {"dense_shape", 2},
      {"shape", 2},   {"row_splits", 2},  {"splits", 2}};
  const std::optional<Place> numbered = NumberedPlace(name);
  const bool is_nested = numbered && numbered->stem.ends_with("splits");
  if (is_nested) name = numbered->stem;
  for (const auto& [part, ordinal] : kParts) {
    if (!absl::EndsWith(name, part)) continue;
    // No name has a space, so these siblings are kept apart from numbered ones.
    return Place{Str(name.substr(0, name.size() - part.size()), " "),
                 AddDims(ordinal, is_nested ? std::max<int64_t>(numbered->ordinal, 0) : 0)};
  }
  return {};
}

// The inputs with each stem, in order.
std::vector<std::vector<size_t>> Siblings(const std::vector<OpenInput>& inputs) {
  std::set<std::string> stems;
  for (const OpenInput& input : inputs) {
    if (const auto place = NumberedPlace(input.parts[0].key)) stems.insert(place->stem);
  }
  std::multimap<Place, size_t> ordered;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& key = inputs[i].parts[0].key;
    std::optional<Place> place;
    if (!stems.contains(key)) place = NamedPlace(key) ? NamedPlace(key) : NumberedPlace(key);
    ordered.emplace(place.value_or(Place{key}), i);
  }
  std::vector<std::vector<size_t>> groups;
  const std::string* stem = nullptr;
  for (const auto& [place, index] : ordered) {
    if (!stem || *stem != place.stem) groups.emplace_back();
    groups.back().push_back(index);
    stem = &place.stem;
  }
  return groups;
}

bool MayHaveRank(const InputPart& part, int rank) { return part.shape.WithRank(rank).ok(); }

// `splits[1:]` or `splits[:-1]`.
bool SlicesOffOneEnd(const Reader& reader, bool first) {
  if (!reader.node->Is("StridedSlice"_op) || reader.input != 0) return false;
  const Attrs& attrs = reader.node->attrs;
  const Tensor& bound = reader.info(first ? 1 : 2).constant;
  return bound.size() == 1 && IsInteger(bound.dtype()) && bound.IntAt(0) == (first ? 1 : -1) &&
         attrs[first ? "end_mask"_attr : "begin_mask"_attr].integer() == 1 &&
         attrs["shrink_axis_mask"_attr].integer() == 0;
}

bool TakesRowSplits(const Reader& reader) {
  const std::string_view argument = reader.argument();
  if (argument != "row_partition_tensors") {
    return argument.ends_with("splits") && argument != "size_splits";
  }
  const auto& types = reader.node->attrs["row_partition_types"_attr].strings();
  const int64_t index = reader.input - (std::ssize(reader.node->inputs) - std::ssize(types));
  return index >= 0 && types[index] == "ROW_SPLITS";
}

bool IsRowSplits(const InputPart& part) {
  if ((part.dtype != DType::kInt64 && part.dtype != DType::kInt32) || !MayHaveRank(part, 1) ||
      part.shape.dim(0) == 0) {
    return false;
  }
  const auto is_read = [&part](const auto& how) {
    return std::ranges::any_of(
        part.readers, [&](const Reader& reader) { return reader.sees_same_shape && how(reader); });
  };
  // The rows' lengths are the differences of neighbours.
  return absl::StrContains(part.key, "row_splits") || is_read(TakesRowSplits) ||
         (is_read([](const Reader& reader) { return SlicesOffOneEnd(reader, true); }) &&
          is_read([](const Reader& reader) { return SlicesOffOneEnd(reader, false); }));
}

int64_t RowCount(const InputPart& splits) {
  return IsKnown(splits.shape.dim(0)) ? splits.shape.dim(0) - 1 : kUnknownDim;
}

OpenInput Ragged(std::vector<InputPart> parts) {
  Dims dims(parts.size(), kUnknownDim);
  dims[0] = RowCount(parts[1]);
  for (int axis = 1; axis < parts[0].shape.rank(); ++axis) dims.push_back(parts[0].shape.dim(axis));
  return {OpenInput::kRagged, std::move(parts), dims};
}

// `dense_shape` may be null.
bool AreSparse(const InputPart& indices, const InputPart& values, const InputPart* dense_shape) {
  if (indices.dtype != DType::kInt64 || !MayHaveRank(indices, 2) || !MayHaveRank(values, 1) ||
      indices.shape.dim(1) > kMaxRank) {
    return false;
  }
  if (!dense_shape) {
    return indices.shape.rank() == 2 && indices.key.ends_with("indices") &&
           values.key.ends_with("values");
  }
  if (dense_shape->dtype != DType::kInt64 || !MayHaveRank(*dense_shape, 1) ||
      dense_shape->shape.dim(0) > kMaxRank) {
    return false;
  }
  const int64_t rank = indices.shape.dim(1);
  if (IsKnown(rank) && IsKnown(dense_shape->shape.dim(0))) return rank == dense_shape->shape.dim(0);
  const auto takes_shape = [](const Reader& reader) {
    return reader.argument().ends_with("shape");
  };
  return indices.key.ends_with("indices") ||
         (std::ranges::any_of(indices.readers, TakesSparseIndices) &&
          std::ranges::any_of(dense_shape->readers, takes_shape));
}

// What a reader of the indices takes the dense shape to be.
PartialShape DenseShapeHint(const Reader& reader) {
  if (!reader.sees_same_shape || !TakesSparseIndices(reader)) return {};
  const Node& node = *reader.node;
  PartialShape hint;
  for (Reader other = reader; other.input < std::ssize(node.inputs); ++other.input) {
    const Tensor& sizes = reader.info(other.input).constant;
    if (other.argument().ends_with("shape") && other.argument() != "new_shape" &&
        IsInteger(sizes.dtype()) && sizes.size() <= kMaxRank) {
      Dims dims = sizes.ToInts();
      for (int64_t& dim : dims) dim = std::max(dim, kUnknownDim);
      hint = dims;
    }
  }
  if (hint.has_rank() || !node.Is("SparseTensorDenseMatMul"_op)) return hint;
  const int64_t depth = std::max(
      reader.info(3).shape.dim(node.attrs["adjoint_b"_attr].boolean() ? 1 : 0), kUnknownDim);
  if (node.attrs["adjoint_a"_attr].boolean()) return {depth, kUnknownDim};
  return {kUnknownDim, depth};
}

OpenInput Sparse(std::vector<InputPart> parts) {
  PartialShape shape;
  const auto refine = [&shape](const PartialShape& hint) {
    shape = shape.Merge(hint).value_or(shape);
  };
  const bool has_shape = parts.size() == 3;
  for (const int64_t rank :
       {parts[0].shape.dim(1), has_shape ? parts[2].shape.dim(0) : kUnknownDim}) {
    if (IsKnown(rank)) refine(PartialShape::OfRank(static_cast<int>(rank)));
  }
  if (has_shape && parts[2].fallback.valid() && parts[2].fallback.size() <= kMaxRank) {
    Dims dims = parts[2].fallback.ToInts();
    for (int64_t& dim : dims) dim = std::max(dim, kUnknownDim);
    refine(dims);
  }
  for (const Reader& reader : parts[0].readers) refine(DenseShapeHint(reader));
  refine(PartialShape::OfRank(2));
  return {OpenInput::kSparse, std::move(parts), shape, !HasOpenInnerSize(shape)};
}

// The first of the siblings that make one input, in the order of its parts.
std::pair<OpenInput::Kind, std::vector<size_t>> CompositeAt(const std::vector<OpenInput>& inputs,
                                                            absl::Span<const size_t> siblings) {
  const auto part = [&](size_t at) -> const InputPart& { return inputs[siblings[at]].parts[0]; };
  // A tf.sparse_placeholder without a name makes its parts in the second order.
  constexpr std::array<size_t, 3> kOrders[] = {{0, 1, 2}, {2, 1, 0}};
  for (const auto& [indices, values, shape] : kOrders) {
    if (siblings.size() >= 3 && AreSparse(part(indices), part(values), &part(shape))) {
      return {OpenInput::kSparse, {siblings[indices], siblings[values], siblings[shape]}};
    }
  }
  if (siblings.size() >= 2 && AreSparse(part(0), part(1), nullptr)) {
    return {OpenInput::kSparse, {siblings[0], siblings[1]}};
  }
  if (IsRowSplits(part(0))) return {OpenInput::kSplits, {siblings[0]}};
  size_t end = 1;
  while (end < siblings.size() && part(0).shape.rank() != 0 && IsRowSplits(part(end))) ++end;
  return {end > 1 ? OpenInput::kRagged : OpenInput::kDense,
          {siblings.begin(), siblings.begin() + end}};
}

// `index * total / count`, where that product may overflow.
int64_t Spread(int64_t index, int64_t count, int64_t total) {
  return count == 0 ? 0 : static_cast<int64_t>(static_cast<__int128>(index) * total / count);
}

StatusOr<PartLayout> RowSplits(DType dtype, int64_t rows, int64_t values) {
  GN_ASSIGN_OR_RETURN(Tensor splits, Tensor::Allocate(DType::kInt64, {AddDims(rows, 1)}));
  for (int64_t i = 0; i <= rows; ++i) splits.mutable_data<int64_t>()[i] = Spread(i, rows, values);
  GN_ASSIGN_OR_RETURN(splits, Convert(splits, dtype));
  return PartLayout{splits.shape(),
                    Example{splits, Str("splits of ", values, " values into ", rows, " rows")}};
}

StatusOr<std::vector<PartLayout>> LayOutRagged(const OpenInput& input, const Shape& shape) {
  const size_t depth = input.parts.size() - 1;
  std::vector<PartLayout> parts(1);
  int64_t rows = shape[0];
  for (size_t level = 1; level <= depth; ++level) {
    const int64_t fixed =
        level < depth ? RowCount(input.parts[level + 1]) : input.parts[0].shape.dim(0);
    const int64_t values = IsKnown(fixed) ? fixed : MultiplyDims(rows, shape[level]);
    GN_ASSIGN_OR_RETURN(parts.emplace_back(), RowSplits(input.parts[level].dtype, rows, values));
    rows = values;
  }
  parts[0].shape.assign(shape.begin() + depth, shape.end());
  parts[0].shape[0] = rows;
  return parts;
}

// The entries lie on an even grid, in row-major order.
StatusOr<std::vector<PartLayout>> LayOutSparse(const OpenInput& input, const Shape& shape,
                                               int64_t entries) {
  Dims grid = shape;
  for (size_t axis = 1; axis < grid.size(); ++axis) grid[axis] = std::min(grid[axis], entries);
  const int64_t fixed = std::max(input.parts[0].shape.dim(0), input.parts[1].shape.dim(0));
  if (fixed > NumElements(grid)) grid = shape;
  const int64_t cells = NumElements(grid);
  const int64_t count = IsKnown(fixed) ? fixed : cells;
  GN_REQUIRE(count >= 0 && count <= cells, "a sparse tensor of shape ", DimSpan(shape),
             " cannot have ", count, " entries");
  const int64_t rank = std::ssize(shape);
  GN_ASSIGN_OR_RETURN(Tensor indices, Tensor::Allocate(DType::kInt64, {count, rank}));
  for (int64_t i = 0; i < count; ++i) {
    int64_t cell = Spread(i, count, cells);
    for (int64_t axis = rank - 1; axis >= 0; --axis) {
      indices.mutable_data<int64_t>()[i * rank + axis] =
          Spread(cell % grid[axis], grid[axis], shape[axis]);
      cell /= grid[axis];
    }
  }
  std::vector<PartLayout> parts = {
      {indices.shape(),
       Example{indices, Str("evenly spread sparse indices into ", DimSpan(shape))}},
      {{count}}};
  if (input.parts.size() == 3) {
    parts.push_back(
        {{rank}, Example{Tensor::Vector<int64_t>(shape), Str("the dense shape ", DimSpan(shape))}});
  }
  return parts;
}

}  // namespace

std::vector<OpenInput> JoinComposites(std::vector<OpenInput> inputs) {
  std::map<size_t, OpenInput> joined;  // In the order of the inputs.
  for (const std::vector<size_t>& siblings : Siblings(inputs)) {
    for (size_t at = 0; at < siblings.size();) {
      const auto [kind, members] = CompositeAt(inputs, absl::MakeSpan(siblings).subspan(at));
      at += members.size();
      OpenInput& input = joined[members[0]];
      if (kind == OpenInput::kDense) {
        input = std::move(inputs[members[0]]);
        continue;
      }
      std::vector<InputPart> parts;
      for (const size_t member : members) parts.push_back(std::move(inputs[member].parts[0]));
      if (kind == OpenInput::kSplits) {
        input = {kind, parts, {RowCount(parts[0])}, /*is_declared=*/true};
      } else {
        input = kind == OpenInput::kRagged ? Ragged(std::move(parts)) : Sparse(std::move(parts));
      }
    }
  }
  inputs.clear();
  for (auto& [index, input] : joined) inputs.push_back(std::move(input));
  return inputs;
}

NodeId IndicesOfSparseShape(const Graph& graph, const Node& node) {
  absl::string_view stem = node.name;
  if (!node.Has(kPlaceholder) || node.inputs.empty() || !absl::ConsumeSuffix(&stem, "/shape")) {
    return kNoNode;
  }
  const NodeId indices = graph.Find(Str(stem, "/indices"));
  return indices != kNoNode && graph.node(indices).Has(kPlaceholder) ? indices : kNoNode;
}

StatusOr<std::vector<PartLayout>> LayOutParts(const OpenInput& input, const Shape& shape,
                                              int64_t entries) {
  if (input.kind == OpenInput::kRagged) return LayOutRagged(input, shape);
  if (input.kind == OpenInput::kSparse) return LayOutSparse(input, shape, entries);
  if (input.kind == OpenInput::kDense) return std::vector<PartLayout>{{shape}};
  // With one value in each row, they fit values that were taken for a batch.
  GN_ASSIGN_OR_RETURN(PartLayout splits, RowSplits(input.parts[0].dtype, shape[0], shape[0]));
  return std::vector{std::move(splits)};
}

}  // namespace grapnel
