#include "session/rest/rest_requests.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "proto/serving.pb.h"
#include "session/rest/json_scalars.h"
#include "session/rest/tensor_json.h"

namespace grapnel {
namespace {

std::string PercentEncoded(absl::string_view text) {
  std::string encoded;
  for (const char c : text) {
    const bool is_plain = absl::ascii_isalnum(c) || absl::StrContains("-._~", c);
    encoded += is_plain ? std::string(1, c) : absl::StrFormat("%%%02X", static_cast<uint8_t>(c));
  }
  return encoded;
}

// Protobuf's JSON has two spellings of a field's name, and servers differ in which they write.
bool IsField(absl::string_view key, absl::string_view snake_case, absl::string_view camel_case) {
  return key == snake_case || key == camel_case;
}

Status ReadShape(const JsonValue& json, proto::TensorShapeProto& shape) {
  for (const auto [key, value] : json.members()) {
    if (IsField(key, "unknown_rank", "unknownRank")) shape.set_unknown_rank(value.text() == "true");
    if (key != "dim") continue;
    for (const JsonValue& dim : value.items()) {
      GN_ASSIGN_OR_RETURN(const JsonValue* given, dim.Find("size"));
      int64_t size = 0;
      GN_REQUIRE(!given || absl::SimpleAtoi(given->text(), &size), given->Describe(),
                 " is not a dimension");
      shape.add_dim()->set_size(size);
    }
  }
  return OkStatus();
}

void ReadSparseNames(const JsonValue& json, proto::TensorInfo::CooSparse& sparse) {
  for (const auto [key, value] : json.members()) {
    const std::string name(value.text());
    if (absl::StartsWith(key, "values")) sparse.set_values_tensor_name(name);
    if (absl::StartsWith(key, "indices")) sparse.set_indices_tensor_name(name);
    if (absl::StartsWith(key, "dense")) sparse.set_dense_shape_tensor_name(name);
  }
}

Status ReadTensorInfo(const JsonValue& json, proto::TensorInfo& info) {
  for (const auto [key, value] : json.members()) {
    if (key == "name") {
      info.set_name(std::string(value.text()));
    } else if (key == "dtype") {
      proto::DataType dtype{};
      GN_REQUIRE(proto::DataType_Parse(std::string(value.text()), &dtype), value.Describe(),
                 " is not a known type");
      info.set_dtype(dtype);
    } else if (IsField(key, "tensor_shape", "tensorShape") && value.is_object()) {
      GN_RETURN_IF_ERROR(ReadShape(value, *info.mutable_tensor_shape()));
    } else if (IsField(key, "coo_sparse", "cooSparse")) {
      ReadSparseNames(value, *info.mutable_coo_sparse());
    } else if (IsField(key, "composite_tensor", "compositeTensor")) {
      GN_ASSIGN_OR_RETURN(const JsonValue* components, value.Find("components"));
      GN_REQUIRE(components, "the composite tensor has no components");
      for (const JsonValue& part : components->items())
        GN_RETURN_IF_ERROR(
            ReadTensorInfo(part, *info.mutable_composite_tensor()->add_components()));
    }
  }
  return OkStatus();
}

template <typename Entries>
Status ReadTensorInfos(const JsonValue& json, Entries& entries) {
  for (const auto [key, value] : json.members()) {
    auto& entry = *entries.Add();
    entry.set_key(std::string(key));
    GN_RETURN_IF_ERROR(
        WithContext(ReadTensorInfo(value, *entry.mutable_value()), QuotedStart(key)));
  }
  return OkStatus();
}

Status ReadSignature(const JsonValue& json, proto::SignatureDef& signature) {
  for (const auto [key, value] : json.members()) {
    if (key == "inputs") {
      GN_RETURN_IF_ERROR(ReadTensorInfos(value, *signature.mutable_inputs()));
    } else if (key == "outputs") {
      GN_RETURN_IF_ERROR(ReadTensorInfos(value, *signature.mutable_outputs()));
    } else if (IsField(key, "method_name", "methodName")) {
      signature.set_method_name(std::string(value.text()));
    } else if (key == "defaults") {
      for (const JsonValue::Member input : value.members())
        signature.add_defaults()->set_key(std::string(input.key));
    }
  }
  return OkStatus();
}

}  // namespace

std::string RestModelPath(const proto::ModelSpec& spec) {
  const std::string model = "/v1/models/" + PercentEncoded(spec.name());
  if (spec.has_version()) return Str(model, "/versions/", spec.version().value());
  return spec.has_version_label() ? Str(model, "/labels/", PercentEncoded(spec.version_label()))
                                  : model;
}

StatusOr<std::string> PredictRequestJson(const std::string& signature,
                                         const std::map<std::string, Tensor>& inputs) {
  std::string json =
      signature.empty() ? "{" : Str(R"({"signature_name":)", JsonString(signature), ",");
  json += R"("inputs":{)";
  const char* separator = "";
  for (const auto& [key, tensor] : inputs) {
    json += Str(std::exchange(separator, ","), JsonString(key), ":");
    // Alone, {"b64": "text"} would be taken for bytes without a name.
    const TensorJsonOptions options{.strings_as_base64 = key == "b64"};
    GN_RETURN_IF_ERROR(WithContext(AppendTensorJson(json, tensor, options), "input '", key, "'"));
  }
  return std::move(json += "}}");
}

StatusOr<proto::SignatureDefMap> SignaturesFromMetadataJson(std::string json) {
  GN_ASSIGN_OR_RETURN(const auto document, JsonDocument::Parse(std::move(json)));
  const JsonValue* by_name = &document->root();
  for (const auto& [snake_case, camel_case] : {std::pair("metadata", "metadata"),
                                               {"signature_def", "signatureDef"},
                                               {"signature_def", "signatureDef"}}) {
    const JsonValue& outer = *std::exchange(by_name, nullptr);
    for (const auto [key, value] : outer.members())
      if (IsField(key, snake_case, camel_case)) by_name = &value;
    GN_REQUIRE(by_name, "the model's metadata lacks \"", snake_case, "\"");
  }
  proto::SignatureDefMap signatures;
  for (const auto [name, value] : by_name->members()) {
    auto& entry = *signatures.add_signature_def();
    entry.set_key(std::string(name));
    GN_RETURN_IF_ERROR(
        WithContext(ReadSignature(value, *entry.mutable_value()), "signature ", QuotedStart(name)));
  }
  return signatures;
}

Status StatusOfResponse(const HttpResponse& response) {
  constexpr size_t kMaxShownBytes = 200;
  if (response.status == 200) return OkStatus();
  std::string message = response.body.substr(0, kMaxShownBytes);
  if (const auto document = JsonDocument::Parse(response.body); document.ok()) {
    const JsonValue* error = (*document)->root().Find("error").value_or(nullptr);
    if (error && error->is_string()) message = std::string(error->text());
  }
  return ErrorMaker{StatusCodeOf(response.status)}("HTTP ", response.status,
                                                   message.empty() ? "" : ": ", message);
}

}  // namespace grapnel
