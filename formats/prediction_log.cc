#include "formats/prediction_log.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "formats/example_input.h"
#include "formats/tensor_proto.h"
#include "formats/wire.h"
#include "proto/serving.pb.h"

namespace grapnel {
namespace {

using Log = proto::PredictionLog;

constexpr size_t kFieldsToInspect = 16;

absl::string_view FirstField(absl::string_view message) {
  for (const wire::Field& field : wire::LeadingFields(message, kFieldsToInspect)) {
    if (field.number == 1) return field.payload;
  }
  return {};
}

// A ModelSpec begins with the tag of one of its four fields, and a key does not.
bool IsFeatureKey(absl::string_view bytes) {
  return !bytes.empty() && !absl::StrContains("\x0a\x12\x1a\x22", bytes[0]);
}

void AddSignature(const proto::ModelSpec& spec, LoggedRequest& request) {
  const std::string name =
      spec.signature_name().empty() ? "serving_default" : spec.signature_name();
  if (!std::ranges::count(request.signatures, name)) request.signatures.push_back(name);
}

Status AddExamples(const proto::ExampleInput& input, LoggedRequest& request) {
  GN_ASSIGN_OR_RETURN(request.inputs["inputs"], SerializedExamples(input));
  return OkStatus();
}

Status AddTensors(proto::PredictRequest& stored, LoggedRequest& request) {
  for (proto::KeyedTensor& input : *stored.mutable_inputs()) {
    const StatusOr<Tensor> value = ImportTensor(std::move(*input.mutable_value()));
    if (absl::IsResourceExhausted(value.status())) return value.status();
    GN_REQUIRE(value.ok(), "input '", input.key(), "': ", value.status().message());
    request.inputs[input.key()] = *value;
  }
  return OkStatus();
}

}  // namespace

bool IsPredictionLog(absl::string_view record) {
  const auto is_log = [](const wire::Field& field) {
    if (!field.is_delimited) return false;
    // A SequenceExample has its feature lists there, and a key where a request has its ModelSpec.
    if (field.number == Log::kClassifyLogFieldNumber)
      return !field.payload.empty() && !IsFeatureKey(FirstField(FirstField(field.payload)));
    return field.number >= Log::kRegressLogFieldNumber &&
           field.number <= Log::kPredictStreamedLogFieldNumber;
  };
  return std::ranges::any_of(wire::LeadingFields(record, kFieldsToInspect), is_log);
}

StatusOr<LoggedRequest> ParsePredictionLog(absl::string_view record) {
  Log log;
  GN_REQUIRE(IsPredictionLog(record) && log.ParseFromArray(record.data(), record.size()),
             "is not a PredictionLog");
  LoggedRequest request;
  if (log.has_predict_log()) {
    AddSignature(log.predict_log().request().model_spec(), request);
    GN_RETURN_IF_ERROR(AddTensors(*log.mutable_predict_log()->mutable_request(), request));
  } else if (log.has_multi_inference_log()) {
    const proto::MultiInferenceRequest& stored = log.multi_inference_log().request();
    GN_REQUIRE(!stored.tasks().empty(), "the multi-inference request has no task");
    for (const auto& task : stored.tasks()) AddSignature(task.model_spec(), request);
    GN_RETURN_IF_ERROR(AddExamples(stored.input(), request));
  } else {
    GN_REQUIRE(log.has_classify_log() || log.has_regress_log(),
               "logs neither a predict, classify, regress nor multi-inference request");
    const proto::ExampleRequest& stored =
        (log.has_classify_log() ? log.classify_log() : log.regress_log()).request();
    AddSignature(stored.model_spec(), request);
    GN_RETURN_IF_ERROR(AddExamples(stored.input(), request));
  }
  return request;
}

}  // namespace grapnel
