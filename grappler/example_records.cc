#include "grappler/example_records.h"

#include <algorithm>
#include <map>

#include "formats/wire.h"
#include "ops/text/parsing.h"

namespace grapnel {
namespace {

constexpr int64_t kMaxValues = 1 << 24;  // Of one feature.

// Serialized Features or FeatureLists, by key.
using Entries = std::map<std::string, std::string>;

// A Feature with `count` zeros or copies of `text`.
std::string Feature(DType dtype, int64_t count, absl::string_view text) {
  enum Kind : uint8_t { kBytes = 1, kFloats = 2, kInts = 3 };  // Feature's field numbers.
  const Kind kind = dtype == DType::kString ? kBytes : dtype == DType::kFloat ? kFloats : kInts;
  std::string list;
  if (kind == kBytes) {
    for (int64_t i = 0; i < count; ++i) list += wire::Delimited(1, text);
  } else {
    list = wire::Delimited(1, std::string(count * (kind == kFloats ? sizeof(float) : 1), '\0'));
  }
  return wire::Delimited(kind, list);
}

std::string Serialized(const Entries& entries) {
  std::string bytes;
  for (const auto& [key, value] : entries) {
    bytes += wire::Delimited(1, wire::Delimited(1, key) + wire::Delimited(2, value));
  }
  return bytes;
}

// From an attribute, or from the inputs that take its place in other versions of the op. Empty
// unless there are `count` constant ones.
std::vector<std::string> Keys(const Reader& parser, const std::string& name, int count) {
  std::vector<std::string> keys = parser.node->attrs[name].strings();
  const PortRange inputs = InputPorts(*parser.node, name);
  for (int input = inputs.first; input < inputs.first + inputs.count; ++input) {
    const Tensor& given = parser.info(input).constant;
    if (given.dtype() != DType::kString) return {};
    for (const std::string& key : given.values<std::string>()) keys.push_back(key);
  }
  if (std::ssize(keys) != count) keys.clear();
  return keys;
}

class RecordBuilder {
 public:
  RecordBuilder(int64_t steps, absl::string_view image_file)
      : steps_(steps), image_file_(image_file) {}

  void AddFeatures(const Reader& parser, const FeaturePorts& ports) {
    const auto each = [&](const char* kind, PortRange values, const auto& add) {
      int port = values.first;
      for (const std::string& key : Keys(parser, ports.prefix + kind, values.count)) {
        add(key, parser.node->outputs[port].dtype, port - values.first);
        ++port;
      }
    };
    each("dense_keys", ports.dense_values, [&](const std::string& key, DType dtype, int index) {
      Dims dims = ports.dense_shapes[index].dims();
      if (!dims.empty() && !IsKnown(dims[0])) {
        dims[0] = steps_;
        has_steps_ = true;
      }
      const int64_t count = NumElements(dims);
      Add(ports, key, dtype, count, count == 1 ? image_file_ : "");
    });
    const absl::string_view text = image_file_.empty() ? "1" : image_file_;
    each("sparse_keys", ports.sparse_values,
         [&](const std::string& key, DType dtype, int) { Add(ports, key, dtype, 1, text); });
    // Integers may be the row partitions of another ragged feature, and fit it where both are
    // empty.
    bool may_be_partitioned = false;
    each("ragged_keys", ports.ragged_values, [&](const std::string&, DType dtype, int) {
      may_be_partitioned |= ports.ragged_values.count > 1 && dtype == DType::kInt64;
    });
    each("ragged_keys", ports.ragged_values, [&](const std::string& key, DType dtype, int) {
      if (!may_be_partitioned) Add(ports, key, dtype, 1, text);
    });
  }

  ExampleRecord Finish() const {
    ExampleRecord record{wire::Delimited(1, Serialized(features_)),
                         lists_.empty() ? "tf.Examples of zeros" : "tf.SequenceExamples of zeros",
                         has_steps_};
    if (!lists_.empty()) record.bytes += wire::Delimited(2, Serialized(lists_));
    if (has_steps_) record.description += Str(", in sequences of ", steps_);
    return record;
  }

 private:
  void Add(const FeaturePorts& ports, const std::string& key, DType dtype, int64_t count,
           absl::string_view text) {
    const int64_t steps = ports.is_sequence ? steps_ : 1;
    if (count < 0 || MultiplyDims(std::max<int64_t>(count, 1), steps) > kMaxValues) return;
    const std::string feature = Feature(dtype, count, text);
    if (!ports.is_sequence) {
      features_.emplace(key, feature);
      return;
    }
    std::string list;
    for (int64_t step = 0; step < steps; ++step) list += wire::Delimited(1, feature);
    lists_.emplace(key, std::move(list));
    has_steps_ = true;
  }

  const int64_t steps_;
  const absl::string_view image_file_;
  Entries features_;
  Entries lists_;
  bool has_steps_ = false;
};

}  // namespace

ExampleRecord MakeExampleRecord(absl::Span<const Reader> parsers, int64_t steps,
                                absl::string_view image_file) {
  RecordBuilder builder(steps, image_file);
  for (const Reader& parser : parsers) {
    // A malformed parser fails when it runs.
    const auto sets = FeaturePortsOf(*parser.node).value_or(std::vector<FeaturePorts>());
    for (const FeaturePorts& ports : sets) builder.AddFeatures(parser, ports);
  }
  return builder.Finish();
}

}  // namespace grapnel
