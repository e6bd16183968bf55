// Kernels that parse Examples and SequenceExamples.
#include "ops/text/parsing.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/kernel_scope.h"
#include "formats/example.h"
#include "kernels/cpu/array/key_hash.h"
#include "kernels/cpu/sparse/sparse_tensor.h"

namespace grapnel {
namespace {

// One feature, across the batch. An example has one step, unless the feature is a list.
struct Column {
  Tensor values;
  std::vector<int64_t> step_splits{0};   // Each example's steps.
  std::vector<int64_t> value_splits{0};  // Each step's values.
  std::vector<bool> is_present;          // For each example.

  int64_t examples() const { return static_cast<int64_t>(is_present.size()); }
  int64_t steps(int64_t example) const { return step_splits[example + 1] - step_splits[example]; }
  int64_t count(int64_t step) const { return value_splits[step + 1] - value_splits[step]; }
};

// Fills the outputs of one set of features.
class Parser {
 public:
  Parser(KernelContext& context, const FeaturePorts& ports) : context_(context), ports_(ports) {}

  Status Run() {
    GN_RETURN_IF_ERROR(Want("dense_keys", ports_.dense_values, &Parser::SetDense));
    GN_RETURN_IF_ERROR(Want("sparse_keys", ports_.sparse_values, &Parser::SetSparse));
    GN_RETURN_IF_ERROR(Want("ragged_keys", ports_.ragged_values, &Parser::SetRagged));
    GN_RETURN_IF_ERROR(Locate());
    const double cost = kCyclesPerFeature * static_cast<double>(context_.input(0).size());
    context_.pool().ParallelFor(std::ssize(wanted_), cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) wanted_[i].status = ReadColumn(wanted_[i]);
    });
    for (Wanted& wanted : wanted_) {
      PollCancellation();
      if (wanted.status.ok()) wanted.status = SetOutputs(wanted);
      if (!wanted.status.ok()) return WithContext(wanted.status, "feature '", wanted.key, "'");
    }
    return OkStatus();
  }

 private:
  using Setter = Status (Parser::*)(int feature, const std::string& key, const Column&);

  static constexpr double kCyclesPerFeature = 100;

  struct Wanted {
    std::string key;
    int feature;  // Among those of its kind.
    Setter set;
    FeatureValues values;
    int64_t row = 0;  // Of `found_`.
    Column column;
    Status status;
  };

  // The strings of an attribute, or of the inputs that take its place in other versions of the op.
  std::vector<std::string> Strings(const char* name) const {
    std::vector<std::string> strings = context_.attr(ports_.prefix + name).strings();
    const PortRange inputs = InputPorts(context_.node(), ports_.prefix + name);
    for (int i = inputs.first; i < inputs.first + inputs.count; ++i) {
      const absl::Span<const std::string> given = context_.input(i).values<std::string>();
      strings.insert(strings.end(), given.begin(), given.end());
    }
    return strings;
  }

  Status Want(const char* keys_name, PortRange values, Setter set) {
    const std::vector<std::string> keys = Strings(keys_name);
    GN_REQUIRE(keys.size() == values.count, "has ", keys.size(), " ", ports_.prefix, keys_name,
               " for ", values.count, " outputs");
    for (int i = 0; i < values.count; ++i) {
      wanted_.push_back({keys[i], i, set, FeatureValues(context_.output_type(values.first + i))});
    }
    return OkStatus();
  }

  Status Locate() {
    absl::flat_hash_map<absl::string_view, int64_t, KeyHash, KeyEqual> row_of;
    for (Wanted& wanted : wanted_) {
      wanted.row = row_of.try_emplace(wanted.key, row_of.size()).first->second;
    }
    const absl::Span<const std::string> examples = context_.input(0).values<std::string>();
    const int64_t count = std::ssize(examples);
    found_.resize(row_of.size() * count);
    const ExamplePart part =
        ports_.is_sequence ? ExamplePart::kFeatureLists : ExamplePart::kFeatures;
    std::vector<Status> failures(count);
    const double cost = kCyclesPerFeature * static_cast<double>(row_of.size());
    context_.pool().ParallelFor(count, cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        PollCancellation();
        const StatusOr<std::vector<NamedFeature>> features = ReadFeatures(examples[i], part);
        failures[i] = features.status();
        if (!features.ok()) return;
        for (const auto& [key, feature] : *features) {
          const auto row = row_of.find(key);
          // An entry without a value is there all the same.
          if (row != row_of.end()) found_[row->second * count + i] = feature.data() ? feature : "";
        }
      }
    });
    for (const Status& status : failures) GN_RETURN_IF_ERROR(status);
    return OkStatus();
  }

  Status ReadColumn(Wanted& wanted) const {
    PollCancellation();
    Column& column = wanted.column;
    const int64_t count = context_.input(0).size();
    column.step_splits.reserve(count + 1);
    column.value_splits.reserve(count + 1);
    std::vector<absl::string_view> list;
    for (const absl::string_view& feature :
         absl::MakeSpan(found_).subspan(wanted.row * count, count)) {
      bool is_present = feature.data() != nullptr;
      absl::Span<const absl::string_view> steps(&feature, 1);
      if (ports_.is_sequence) {
        GN_ASSIGN_OR_RETURN(list, ReadFeatureList(feature));
        steps = list;
      }
      for (const absl::string_view step : steps) {
        GN_ASSIGN_OR_RETURN(const bool has_list, wanted.values.Append(step));
        is_present &= has_list || ports_.is_sequence;
        column.value_splits.push_back(wanted.values.size());
      }
      column.step_splits.push_back(static_cast<int64_t>(column.value_splits.size()) - 1);
      column.is_present.push_back(is_present);
    }
    return OkStatus();
  }

  Status SetOutputs(Wanted& wanted) {
    Column column = std::move(wanted.column);
    GN_ASSIGN_OR_RETURN(column.values, wanted.values.ToVector(context_.allocator()));
    return (this->*wanted.set)(wanted.feature, wanted.key, column);
  }

  Status SetDense(int feature, const std::string& key, const Column& column) {
    const PartialShape& shape = ports_.dense_shapes[feature];
    if (ports_.is_sequence) return SetDenseList(feature, key, column);
    const Tensor& fallback = context_.input(ports_.dense_defaults.first + feature);
    const int output = ports_.dense_values.first + feature;
    if (!shape.is_known()) {
      GN_REQUIRE(fallback.size() == 1, "needs one padding value, not ", fallback.ToString());
      return SetPadded(output, column.values, column.value_splits, DimSpan(shape.dims()).subspan(1),
                       fallback);
    }
    const int64_t size = shape.num_elements();
    bool is_complete = column.examples() > 0;
    for (int64_t i = 0; i < column.examples(); ++i) {
      is_complete &= column.is_present[i] && column.count(i) == size;
    }
    if (is_complete && shape.rank() < kMaxRank) {
      context_.output(output) = column.values.Reshaped(Batched(shape.dims()));
      return OkStatus();
    }
    GN_RETURN_IF_ERROR(context_.AllocateOutput(output, Batched(shape.dims())));
    for (int64_t i = 0; i < column.examples(); ++i) {
      if (column.is_present[i]) {
        GN_REQUIRE(column.count(i) == size, "example ", i, " has ", column.count(i),
                   " values for shape ", shape);
        CopyRange(column.values, column.value_splits[i], context_.output(output), i * size, size);
      } else {
        GN_REQUIRE(fallback.size() == size, "example ", i,
                   " lacks it, and it has no default of shape ", shape);
        CopyRange(fallback, 0, context_.output(output), i * size, size);
      }
    }
    return OkStatus();
  }

  bool MayBeMissing(int feature, const std::string& key) const {
    const char* const kName = "dense_missing_assumed_empty";
    const PortRange inputs = InputPorts(context_.node(), ports_.prefix + kName);
    if (inputs.count == 1 && context_.input(inputs.first).dtype() == DType::kBool) {
      const Tensor& flags = context_.input(inputs.first);
      return feature < flags.size() && flags.data<bool>()[feature];
    }
    const std::vector<std::string> keys = Strings(kName);
    return std::count(keys.begin(), keys.end(), key) > 0;
  }

  Status SetDenseList(int feature, const std::string& key, const Column& column) {
    const PartialShape& shape = ports_.dense_shapes[feature];
    for (size_t step = 0; step + 1 < column.value_splits.size(); ++step) {
      GN_REQUIRE(column.count(step) == shape.num_elements(), "a step has ", column.count(step),
                 " values for shape ", shape);
    }
    std::vector<int64_t> splits{0};
    std::vector<int64_t> lengths;
    for (int64_t i = 0; i < column.examples(); ++i) {
      GN_REQUIRE(column.is_present[i] || MayBeMissing(feature, key), "example ", i, " lacks it");
      splits.push_back(column.value_splits[column.step_splits[i + 1]]);
      lengths.push_back(column.steps(i));
    }
    if (ports_.dense_lengths.count > 0) {
      GN_RETURN_IF_ERROR(
          SetOutputToInts(context_, ports_.dense_lengths.first + feature, Batched({}), lengths));
    }
    GN_ASSIGN_OR_RETURN(const Tensor zero, Tensor::Zeros(column.values.dtype(), {}));
    return SetPadded(ports_.dense_values.first + feature, column.values, splits, shape.dims(),
                     zero);
  }

  // Gives each example as many rows of shape `row` as the longest has.
  Status SetPadded(int output, const Tensor& values, DimSpan splits, DimSpan row,
                   const Tensor& padding) {
    const int64_t row_size = NumElements(row);
    int64_t longest = 0;
    for (size_t i = 0; i + 1 < splits.size(); ++i) {
      const int64_t count = splits[i + 1] - splits[i];
      GN_REQUIRE(count == 0 || (row_size > 0 && count % row_size == 0), "example ", i, " has ",
                 count, " values for rows of shape ", row);
      longest = std::max(longest, count);
    }
    Dims shape{longest == 0 ? 0 : longest / row_size};
    shape.insert(shape.end(), row.begin(), row.end());
    GN_RETURN_IF_ERROR(context_.AllocateOutput(output, Batched(shape)));
    FillWith(padding, context_.output(output), context_.pool());
    for (int64_t i = 0; i + 1 < splits.size(); ++i) {
      CopyRange(values, splits[i], context_.output(output), i * longest, splits[i + 1] - splits[i]);
    }
    return OkStatus();
  }

  Status SetSparse(int feature, const std::string& /*key*/, const Column& column) {
    const auto coordinates = [&](int64_t example, int64_t step, int64_t value) {
      Dims dims(context_.input(0).rank(), example);
      if (ports_.is_sequence) dims.push_back(step);
      dims.push_back(value);
      return dims;
    };
    IndexList indices(coordinates(0, 0, 0).size());
    indices.Reserve(column.values.size());
    int64_t most_steps = 0;
    int64_t most_values = 0;
    for (int64_t i = 0; i < column.examples(); ++i) {
      most_steps = std::max(most_steps, column.steps(i));
      for (int64_t step = 0; step < column.steps(i); ++step) {
        const int64_t count = column.count(column.step_splits[i] + step);
        most_values = std::max(most_values, count);
        for (Dims index = coordinates(i, step, 0); index.back() < count; ++index.back()) {
          indices.Add(index);
        }
      }
    }
    context_.output(ports_.sparse_values.first + feature) = column.values;
    GN_RETURN_IF_ERROR(indices.SetOutput(context_, ports_.sparse_indices.first + feature));
    return SetOutputToInts(context_, ports_.sparse_shapes.first + feature,
                           coordinates(column.examples(), most_steps, most_values));
  }

  Status SetRagged(int feature, const std::string& /*key*/, const Column& column) {
    context_.output(ports_.ragged_values.first + feature) = column.values;
    const int outer = ports_.ragged_splits.first + feature;
    if (!ports_.is_sequence) return SetOutputToInts(context_, outer, column.value_splits);
    GN_RETURN_IF_ERROR(SetOutputToInts(context_, outer, column.step_splits));
    return SetOutputToInts(context_, ports_.ragged_inner_splits.first + feature,
                           column.value_splits);
  }

  Dims Batched(DimSpan shape) const {
    Dims dims = context_.input(0).shape();
    dims.insert(dims.end(), shape.begin(), shape.end());
    return dims;
  }

  KernelContext& context_;
  const FeaturePorts& ports_;
  std::vector<Wanted> wanted_;
  // For each distinct key, a row with each example's serialized feature; null where it has none.
  std::vector<absl::string_view> found_;
};

Status Parse(KernelContext& context) {
  GN_REQUIRE(context.input(0).rank() <= 1, "needs a scalar or a vector, not shape ",
             context.input(0).shape());
  GN_ASSIGN_OR_RETURN(const std::vector<FeaturePorts> sets, FeaturePortsOf(context.node()));
  for (const FeaturePorts& ports : sets) GN_RETURN_IF_ERROR(Parser(context, ports).Run());
  return OkStatus();
}

}  // namespace

void RegisterParsingKernels(KernelRegistry& kernels) {
  for (const char* op :
       {"ParseExample", "ParseExampleV2", "ParseSingleExample", "ParseSequenceExample",
        "ParseSequenceExampleV2", "ParseSingleSequenceExample"}) {
    kernels.Add(op, Parse);
  }
}

}  // namespace grapnel
