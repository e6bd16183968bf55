#include "server/rest/predict_json.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "absl/strings/match.h"
#include "formats/signature_def.h"
#include "session/rest/json_scalars.h"
#include "session/rest/tensor_json.h"

namespace grapnel {
namespace {

template <typename Entries>
auto* FindEntry(const Entries& entries, absl::string_view key) {
  const auto found =
      std::find_if(entries.begin(), entries.end(), [&](auto& entry) { return entry.key() == key; });
  return found == entries.end() ? nullptr : &*found;
}

template <typename Entries, typename KeyOf>
std::string ListKeys(const Entries& entries, KeyOf key_of) {
  std::string list;
  for (const auto& entry : entries)
    list += Str(list.empty() ? "'" : ", '", std::invoke(key_of, entry), "'");
  return list.empty() ? "none" : list;
}

// Lists cannot show the dimensions that follow one of size 0, so the signature gives them.
Tensor WithHiddenDimensions(Tensor tensor, const PartialShape& declared) {
  if (tensor.size() > 0) return tensor;
  Shape shape = tensor.shape();
  for (int axis = tensor.rank(); axis < declared.rank(); ++axis)
    shape.push_back(std::max<int64_t>(declared.dim(axis), 0));
  return NumElements(shape) == 0 ? tensor.Reshaped(shape) : tensor;
}

// Gathers the JSON of each of a signature's inputs: one part, or one for each row.
class InputParts {
 public:
  // `inputs` are those of `definition`, sorted by key.
  InputParts(const proto::SignatureDef& definition, std::vector<SignatureTensor> inputs,
             TensorLayout layout)
      : definition_(definition),
        inputs_(std::move(inputs)),
        layout_(layout),
        parts_(inputs_.size()) {}

  // `values` is an instance, or all of "inputs".
  Status Add(const JsonValue& values) {
    ++added_;
    if (values.is_object() && !IsBase64Object(values)) return AddNamed(values);
    GN_REQUIRE(inputs_.size() == 1, "expected an object with the signature's inputs (", InputKeys(),
               "), not ", values.Describe());
    parts_[0].push_back(&values);
    return OkStatus();
  }

  StatusOr<KeyedTensors> ToTensors() const {
    KeyedTensors tensors;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (parts_[i].empty()) continue;
      const SignatureTensor& input = inputs_[i];
      StatusOr<Tensor> tensor = layout_ == TensorLayout::kRows
                                    ? TensorFromJsonRows(parts_[i], input.dtype)
                                    : TensorFromJson(*parts_[i][0], input.dtype);
      GN_RETURN_IF_ERROR(WithContext(tensor.status(), "input '", input.key, "'"));
      tensors[input.key] = WithHiddenDimensions(*std::move(tensor), input.shape);
    }
    return tensors;
  }

 private:
  std::string InputKeys() const { return ListKeys(inputs_, &SignatureTensor::key); }

  Status AddNamed(const JsonValue& object) {
    size_t found = 0;
    std::optional<absl::string_view> unknown;
    for (const auto [key, value] : object.members()) {
      const auto input = std::ranges::lower_bound(inputs_, key, std::less<absl::string_view>(),
                                                  &SignatureTensor::key);
      if (input == inputs_.end() || input->key != key) {
        unknown = unknown.value_or(key);
        continue;
      }
      std::vector<const JsonValue*>& parts = parts_[input - inputs_.begin()];
      GN_REQUIRE(parts.size() < added_, "the input '", key, "' appears twice");
      GN_REQUIRE(parts.size() + 1 == added_, "only some instances have '", key, "'");
      parts.push_back(&value);
      ++found;
    }
    // TensorFlow Serving ignores columns that it does not need. But where an input is left out,
    // such a column may be that input, misspelt.
    GN_REQUIRE(!unknown || (layout_ == TensorLayout::kColumns && found == inputs_.size()),
               "the signature has no input ", QuotedStart(*unknown), "; it has ", InputKeys());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const std::string& key = inputs_[i].key;
      GN_REQUIRE(parts_[i].size() == added_ ||
                     (parts_[i].empty() && FindEntry(definition_.defaults(), key)),
                 "the input '", key, "' is missing");
    }
    return OkStatus();
  }

  const proto::SignatureDef& definition_;
  const std::vector<SignatureTensor> inputs_;
  const TensorLayout layout_;
  std::vector<std::vector<const JsonValue*>> parts_;
  size_t added_ = 0;
};

// A sole output goes without its name. With a `row`, only that row of each is written.
Status AppendOutputs(std::string& json, const KeyedTensors& outputs,
                     const std::vector<std::string>& quoted_keys, std::optional<int64_t> row,
                     int64_t max_bytes) {
  const bool is_named = outputs.size() != 1;
  if (is_named) json += '{';
  int index = 0;
  for (const auto& [key, tensor] : outputs) {
    if (is_named) json.append(index > 0 ? "," : "").append(quoted_keys[index]).append(":");
    ++index;
    const Tensor part =
        row ? tensor.Rows(*row, *row + 1).Reshaped(DimSpan(tensor.shape()).subspan(1)) : tensor;
    const TensorJsonOptions options{absl::EndsWith(key, "_bytes"), max_bytes};
    GN_RETURN_IF_ERROR(WithContext(AppendTensorJson(json, part, options), "output '", key, "'"));
  }
  if (is_named) json += '}';
  return OkStatus();
}

StatusOr<int64_t> CountRows(const KeyedTensors& outputs) {
  if (outputs.empty()) return 0;
  const auto& [first_key, first] = *outputs.begin();
  constexpr char kAdvice[] = R"(; send "inputs" instead of "instances")";
  for (const auto& [key, tensor] : outputs) {
    GN_REQUIRE(tensor.rank() > 0, "the output '", key, "' is a scalar, which has no rows", kAdvice);
    GN_REQUIRE(tensor.dim(0) == first.dim(0), "the output '", first_key, "' has ", first.dim(0),
               " rows, but '", key, "' has ", tensor.dim(0), kAdvice);
  }
  return first.dim(0);
}

}  // namespace

StatusOr<std::string> ReadSignatureName(const JsonValue& body) {
  GN_REQUIRE(body.is_object(), "the body must be a JSON object, not ", body.Describe());
  GN_ASSIGN_OR_RETURN(const JsonValue* name, body.Find("signature_name"));
  if (!name) return "";
  GN_REQUIRE(name->is_string(), R"("signature_name" must be a string, not )", name->Describe());
  return std::string(name->text());
}

StatusOr<JsonPrediction> ReadPredictJson(const JsonValue& body,
                                         const proto::SignatureDefMap& signatures) {
  JsonPrediction request;
  GN_ASSIGN_OR_RETURN(request.signature, ReadSignatureName(body));
  if (request.signature.empty()) request.signature = "serving_default";
  const auto* signature = FindEntry(signatures.signature_def(), request.signature);
  GN_REQUIRE(signature, "the model has no signature ", QuotedStart(request.signature), "; it has ",
             ListKeys(signatures.signature_def(), &proto::SignatureDefMap::Entry::key));

  GN_ASSIGN_OR_RETURN(const JsonValue* rows, body.Find("instances"));
  GN_ASSIGN_OR_RETURN(const JsonValue* columns, body.Find("inputs"));
  GN_REQUIRE(!rows != !columns, R"(the body must have either "instances" or "inputs")");
  request.layout = rows ? TensorLayout::kRows : TensorLayout::kColumns;
  GN_ASSIGN_OR_RETURN(Signature tensors, ImportSignature(signature->value()));
  InputParts parts(signature->value(), std::move(tensors.inputs), request.layout);
  if (rows) {
    GN_REQUIRE(rows->is_list() && rows->size() > 0,
               R"("instances" must be a list of one or more, not )", rows->Describe());
    int64_t index = 0;
    for (const JsonValue& row : rows->items())
      GN_RETURN_IF_ERROR(WithContext(parts.Add(row), "instance ", index++));
  } else {
    GN_RETURN_IF_ERROR(parts.Add(*columns));
  }
  GN_ASSIGN_OR_RETURN(request.inputs, parts.ToTensors());
  return request;
}

StatusOr<std::string> WritePredictJson(const KeyedTensors& outputs, TensorLayout layout,
                                       int64_t max_bytes) {
  std::vector<std::string> quoted_keys;
  for (const auto& [key, tensor] : outputs) quoted_keys.push_back(JsonString(key));
  if (layout == TensorLayout::kColumns) {
    std::string json = R"({"outputs":)";
    GN_RETURN_IF_ERROR(AppendOutputs(json, outputs, quoted_keys, std::nullopt, max_bytes));
    return std::move(json += "}\n");
  }
  GN_ASSIGN_OR_RETURN(const int64_t rows, CountRows(outputs));
  std::string json = R"({"predictions":[)";
  for (int64_t row = 0; row < rows; ++row) {
    if (row > 0) json += ',';
    GN_RETURN_IF_ERROR(AppendOutputs(json, outputs, quoted_keys, row, max_bytes));
  }
  return std::move(json += "]}\n");
}

}  // namespace grapnel
