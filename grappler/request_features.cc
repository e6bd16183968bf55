#include "grappler/request_features.h"

#include <algorithm>
#include <optional>

#include "base/kernel_scope.h"
#include "formats/example.h"
#include "formats/wire.h"

namespace grapnel {
namespace {

constexpr ExamplePart kParts[] = {ExamplePart::kFeatures, ExamplePart::kFeatureLists};

// How many values one Example holds under a key.
struct Extent {
  bool operator==(const Extent&) const = default;

  int64_t count = 0;
  std::optional<int64_t> steps;  // Of a feature list.
};

// `dims` with its one open size such that it holds `count` values.
std::optional<Shape> Solve(Dims dims, int64_t count) {
  const auto open = std::ranges::find(dims, kUnknownDim);
  if (open != dims.end()) {
    *open = 1;
    const int64_t others = NumElements(dims);
    if (others <= 0) return std::nullopt;
    *open = count / others;
  }
  return NumElements(dims) == count ? std::optional(dims) : std::nullopt;
}

std::optional<Shape> ShapeOfRows(int64_t rows, const Extent& each, const PartialShape& shape) {
  const int64_t count = rows * each.count;
  Dims dims = shape.dims();
  if (!shape.has_rank()) {
    const int64_t width = each.count / std::max<int64_t>(each.steps.value_or(1), 1);
    dims.assign(1 + each.steps.has_value() + (width != 1), kUnknownDim);
  }
  if (!dims.empty() && (!IsKnown(dims[0]) || dims[0] == rows)) {
    Dims batched = dims;
    batched[0] = rows;
    if (each.steps && dims.size() > 2 && !IsKnown(dims[1])) batched[1] = *each.steps;
    if (std::optional<Shape> solved = Solve(batched, count)) return solved;
  }
  if (rows > 1) return std::nullopt;
  // The model takes one Example at a time. Extra values must not pass for more rows.
  if (dims.size() > 1 && !IsKnown(dims[0])) dims[0] = each.steps.value_or(1);
  return Solve(dims, count);
}

StatusOr<Tensor> InRows(const Tensor& values, int64_t rows, const Extent& each,
                        const PartialShape& shape) {
  const std::optional<Shape> fitted = ShapeOfRows(rows, each, shape);
  if (fitted) return values.Reshaped(*fitted);
  const bool is_open = std::count(shape.dims().begin(), shape.dims().end(), kUnknownDim) > 2;
  const bool lacks_rows = shape.rank() > 0 && shape.dim(0) > 1 && shape.dim(0) != rows;
  return InvalidArgument("takes the shape ", shape, is_open ? ", which is too open for " : ", not ",
                         rows, rows == 1 ? " record of " : " records of ", each.count,
                         each.count == 1 ? " value" : " values",
                         is_open      ? "; give its sizes with `shapes=...`"
                         : lacks_rows ? "; `batch` says how many records make a request"
                                      : "");
}

// The serialized Features under the key: one, or one for each step.
StatusOr<std::vector<absl::string_view>> FindFeatures(const std::string& example,
                                                      const std::string& key, Extent& extent) {
  for (const ExamplePart part : kParts) {
    GN_ASSIGN_OR_RETURN(const std::vector<NamedFeature> features, ReadFeatures(example, part));
    const auto found = std::find_if(features.rbegin(), features.rend(),
                                    [&](const NamedFeature& each) { return each.first == key; });
    if (found == features.rend()) continue;
    if (part == ExamplePart::kFeatures) return std::vector{found->second};
    GN_ASSIGN_OR_RETURN(std::vector<absl::string_view> steps, ReadFeatureList(found->second));
    extent.steps = std::ssize(steps);
    return steps;
  }
  return InvalidArgument("there is no feature '", key, "'");
}

// Where no Feature holds a list, there is no value whose type could matter.
DType TypeOf(const std::vector<std::vector<absl::string_view>>& rows) {
  for (const auto& row : rows) {
    for (const absl::string_view feature : row) {
      for (const wire::Field& list : wire::LeadingFields(feature, 1))
        return list.number == 1 ? DType::kString : list.number == 2 ? DType::kFloat : DType::kInt64;
    }
  }
  return DType::kInt64;
}

}  // namespace

StatusOr<std::vector<std::string>> FeatureKeys(const std::string& example) {
  std::vector<std::string> keys;
  for (const ExamplePart part : kParts) {
    GN_ASSIGN_OR_RETURN(const std::vector<NamedFeature> features, ReadFeatures(example, part));
    for (const NamedFeature& feature : features) keys.emplace_back(feature.first);
  }
  return keys;
}

StatusOr<Tensor> FeatureTensor(const std::vector<std::string>& examples, const std::string& key,
                               const PartialShape& shape) {
  std::vector<Extent> extents(examples.size());
  std::vector<std::vector<absl::string_view>> rows(examples.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    GN_ASSIGN_OR_RETURN(rows[row], FindFeatures(examples[row], key, extents[row]));
  }
  FeatureValues values(TypeOf(rows));
  for (size_t row = 0; row < rows.size(); ++row) {
    for (int64_t width = -1; const absl::string_view feature : rows[row]) {
      const int64_t before = values.size();
      GN_RETURN_IF_ERROR(values.Append(feature).status());
      const int64_t added = values.size() - before;
      GN_REQUIRE(width < 0 || added == width, "its steps hold ", width, " and ", added, " values");
      extents[row].count += width = added;
    }
    GN_REQUIRE(extents[row] == extents[0], "records that hold ", extents[0].count, " and ",
               extents[row].count, " values make no batch; pad them, or leave out `batch`");
  }
  GN_ASSIGN_OR_RETURN(const Tensor vector, values.ToVector(HeapAllocator()));
  return InRows(vector, std::ssize(rows), extents[0], shape);
}

StatusOr<Tensor> RecordsTensor(std::vector<std::string> records, const PartialShape& shape) {
  GN_ASSIGN_OR_RETURN(Tensor vector, Tensor::Allocate(DType::kString, {std::ssize(records)}));
  std::ranges::move(records, vector.mutable_data<std::string>());
  GN_RETURN_IF_ERROR(CountStrings(vector));
  return InRows(vector, vector.size(), {.count = 1}, shape);
}

}  // namespace grapnel
