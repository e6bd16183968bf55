#include "server/rest/model_json.h"

#include <google/protobuf/util/json_util.h>

#include "session/rest/json_scalars.h"

namespace grapnel {
namespace {

StatusOr<std::string> ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(message, &json, options);
  if (!status.ok()) return Internal("the signatures have no JSON form: ", status.ToString());
  return json;
}

// grapnel's messages hold a map as a list of entries, which protobuf would write as such.
template <typename Entries, typename Write>
StatusOr<std::string> MapToJson(const Entries& entries, Write write) {
  std::string json;
  for (const auto& entry : entries) {
    GN_ASSIGN_OR_RETURN(const std::string value, write(entry.value()));
    json += Str(json.empty() ? "" : ",", JsonString(entry.key()), ":", value);
  }
  return Str("{", json, "}");
}

StatusOr<std::string> SignatureToJson(const proto::SignatureDef& signature) {
  GN_ASSIGN_OR_RETURN(const std::string inputs, MapToJson(signature.inputs(), ToJson));
  GN_ASSIGN_OR_RETURN(const std::string outputs, MapToJson(signature.outputs(), ToJson));
  GN_ASSIGN_OR_RETURN(const std::string defaults, MapToJson(signature.defaults(), ToJson));
  return Str(R"({"inputs":)", inputs, R"(,"outputs":)", outputs, R"(,"method_name":)",
             JsonString(signature.method_name()), R"(,"defaults":)", defaults, "}");
}

}  // namespace

std::string WriteStatusJson(const proto::GetModelStatusResponse& statuses) {
  std::string list;
  for (const proto::ModelVersionStatus& version : statuses.model_version_status()) {
    const auto code = static_cast<absl::StatusCode>(version.status().error_code());
    list += Str(list.empty() ? "" : ",", R"({"version":")", version.version(), R"(","state":")",
                proto::ModelVersionStatus::State_Name(version.state()),
                R"(","status":{"error_code":")", absl::StatusCodeToString(code),
                R"(","error_message":)", JsonString(version.status().error_message()), "}}");
  }
  return Str(R"({"model_version_status":[)", list, "]}\n");
}

StatusOr<std::string> WriteMetadataJson(const std::string& model, const ServedVersion& version) {
  GN_ASSIGN_OR_RETURN(const std::string signatures,
                      MapToJson(version.signatures().signature_def(), SignatureToJson));
  return Str(R"({"model_spec":{"name":)", JsonString(model), R"(,"signature_name":"","version":")",
             version.version(), R"("},"metadata":{"signature_def":{"signature_def":)", signatures,
             "}}}\n");
}

}  // namespace grapnel
