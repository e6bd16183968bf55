#include "server/models/prediction_service.h"

#include <optional>
#include <set>

#include "base/clock.h"
#include "runtime/run_kernel.h"
#include "server/memory.h"
#include "server/models/keyed_tensors.h"
#include "server/models/loaded_version.h"
#include "server/models/request_size.h"

namespace grapnel {
namespace {

constexpr char kHealthCheck[] = "/grpc.health.v1.Health/Check";
constexpr char kClassifyMethodName[] = "tensorflow/serving/classify";
constexpr char kRegressMethodName[] = "tensorflow/serving/regress";
constexpr char kSignaturesField[] = "signature_def";
// Looking at the process's memory takes longer than a small request.
constexpr int64_t kLargeRequestBytes = 4 << 20;

std::optional<ServingMethod> MethodAt(absl::string_view path) {
  static constexpr std::pair<absl::string_view, ServingMethod> kMethods[] = {
      {"/tensorflow.serving.PredictionService/Predict", ServingMethod::kPredict},
      {"/tensorflow.serving.PredictionService/Classify", ServingMethod::kClassify},
      {"/tensorflow.serving.PredictionService/Regress", ServingMethod::kRegress},
      {"/tensorflow.serving.PredictionService/MultiInference", ServingMethod::kMultiInference},
      {"/tensorflow.serving.PredictionService/GetModelMetadata", ServingMethod::kGetModelMetadata},
      {"/tensorflow.serving.ModelService/GetModelStatus", ServingMethod::kGetModelStatus},
  };
  for (const auto& [known, method] : kMethods) {
    if (path == known) return method;
  }
  return std::nullopt;
}

Status ReadRequest(IncomingCall& call, google::protobuf::Message& request) {
  const absl::string_view bytes = call.SerializedRequest();
  GN_ASSIGN_OR_RETURN(const int64_t parsed_bytes, ParsedSize(bytes, *request.GetDescriptor()));
  if (parsed_bytes > kLargeRequestBytes) GN_RETURN_IF_ERROR(CheckRoomFor(parsed_bytes));
  GN_REQUIRE(request.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())),
             "the request does not parse");
  return OkStatus();
}

// Says which version and signature answered.
void Describe(const proto::ModelSpec& asked, const ServedVersion& version, proto::ModelSpec& out) {
  out.set_name(asked.name());
  out.set_signature_name(SignatureOrDefault(asked.signature_name()));
  out.mutable_version()->set_value(version.version());
}

Status CheckTasks(const proto::MultiInferenceRequest& request) {
  GN_REQUIRE(!request.tasks().empty(), "the request has no task");
  std::set<std::string> signatures;
  for (const auto& task : request.tasks()) {
    const proto::ModelSpec& spec = task.model_spec();
    GN_REQUIRE(spec.name() == request.tasks(0).model_spec().name(),
               "the tasks must all name one model");
    const std::string& signature = SignatureOrDefault(spec.signature_name());
    GN_REQUIRE(signatures.insert(signature).second, "two tasks have the signature '", signature,
               "'");
    if (task.method_name() != kClassifyMethodName && task.method_name() != kRegressMethodName) {
      return Unimplemented("a task's method is ", kClassifyMethodName, " or ", kRegressMethodName,
                           ", not '", task.method_name(), "'");
    }
  }
  return OkStatus();
}

}  // namespace

Status PredictionService::Handle(IncomingCall& call) const {
  const std::optional<ServingMethod> method = MethodAt(call.method());
  if (!method) {
    return call.method() == kHealthCheck
               ? CheckHealth(call)
               : Unimplemented("this port serves a model, and has no method ", call.method());
  }
  const int64_t start = NowNanos();
  Status status = CatchOutOfMemory([&] { return Dispatch(*method, call); });
  metrics_.Record(ServingProtocol::kGrpc, *method, status, NowNanos() - start);
  return status;
}

void PredictionService::NoteRefusal(const std::string& method, const Status& why) const {
  if (const std::optional<ServingMethod> known = MethodAt(method))
    metrics_.Record(ServingProtocol::kGrpc, *known, why, /*latency_nanos=*/0);
}

template <typename Request, typename Response>
Status PredictionService::Serve(Method<Request, Response> method, IncomingCall& call) const {
  Request request;
  GN_RETURN_IF_ERROR(ReadRequest(call, request));
  Response response;
  GN_RETURN_IF_ERROR((this->*method)(request, response, call.cancellation()));
  return call.SetResponse(response);
}

Status PredictionService::Dispatch(ServingMethod method, IncomingCall& call) const {
  switch (method) {
    case ServingMethod::kPredict:
      return Serve(&PredictionService::Predict, call);
    case ServingMethod::kClassify:
      return Serve(&PredictionService::Classify, call);
    case ServingMethod::kRegress:
      return Serve(&PredictionService::Regress, call);
    case ServingMethod::kMultiInference:
      return Serve(&PredictionService::MultiInference, call);
    case ServingMethod::kGetModelMetadata:
      return Serve(&PredictionService::GetModelMetadata, call);
    case ServingMethod::kGetModelStatus:
      break;
  }
  return Serve(&PredictionService::GetModelStatus, call);
}

// The wrappers are, on the wire, the service's name and its status. A server that takes calls has a
// version, and one that drains refuses them.
Status PredictionService::CheckHealth(IncomingCall& call) const {
  constexpr int kServing = 1;
  google::protobuf::StringValue service;
  GN_RETURN_IF_ERROR(ReadRequest(call, service));
  const std::string& name = service.value();
  if (!name.empty() && !name.ends_with("PredictionService") && !name.ends_with("ModelService"))
    return NotFound("there is no service '", name, "'");
  google::protobuf::Int32Value status;
  status.set_value(kServing);
  return call.SetResponse(status);
}

Status PredictionService::Predict(proto::PredictRequest& request, proto::PredictResponse& response,
                                  const Cancellation& cancellation) const {
  const proto::ModelSpec& spec = request.model_spec();
  GN_ASSIGN_OR_RETURN(const auto version, model_.Find(spec));
  GN_ASSIGN_OR_RETURN(const KeyedTensors inputs, TakeInputs(request, limits_));
  GN_ASSIGN_OR_RETURN(const KeyedTensors outputs, version->Predict(spec.signature_name(), inputs,
                                                                   {request.output_filter().begin(),
                                                                    request.output_filter().end()},
                                                                   cancellation));
  Describe(spec, *version, *response.mutable_model_spec());
  return AddOutputs(outputs, limits_, response);
}

Status PredictionService::Classify(proto::ExampleRequest& request,
                                   proto::ClassificationResponse& response,
                                   const Cancellation& cancellation) const {
  const proto::ModelSpec& spec = request.model_spec();
  GN_ASSIGN_OR_RETURN(const auto version, model_.Find(spec));
  GN_ASSIGN_OR_RETURN(*response.mutable_result(),
                      version->Classify(spec.signature_name(), request.input(), cancellation));
  Describe(spec, *version, *response.mutable_model_spec());
  return OkStatus();
}

Status PredictionService::Regress(proto::ExampleRequest& request,
                                  proto::RegressionResponse& response,
                                  const Cancellation& cancellation) const {
  const proto::ModelSpec& spec = request.model_spec();
  GN_ASSIGN_OR_RETURN(const auto version, model_.Find(spec));
  GN_ASSIGN_OR_RETURN(*response.mutable_result(),
                      version->Regress(spec.signature_name(), request.input(), cancellation));
  Describe(spec, *version, *response.mutable_model_spec());
  return OkStatus();
}

Status PredictionService::MultiInference(proto::MultiInferenceRequest& request,
                                         proto::MultiInferenceResponse& response,
                                         const Cancellation& cancellation) const {
  GN_RETURN_IF_ERROR(CheckTasks(request));
  GN_ASSIGN_OR_RETURN(const auto version, model_.Find(request.tasks(0).model_spec()));
  for (const auto& task : request.tasks()) {
    const std::string& signature = task.model_spec().signature_name();
    proto::MultiInferenceResponse::Result& result = *response.add_results();
    Describe(task.model_spec(), *version, *result.mutable_model_spec());
    if (task.method_name() == kClassifyMethodName) {
      GN_ASSIGN_OR_RETURN(*result.mutable_classification_result(),
                          version->Classify(signature, request.input(), cancellation));
    } else {
      GN_ASSIGN_OR_RETURN(*result.mutable_regression_result(),
                          version->Regress(signature, request.input(), cancellation));
    }
  }
  return OkStatus();
}

Status PredictionService::GetModelMetadata(proto::GetModelMetadataRequest& request,
                                           proto::GetModelMetadataResponse& response,
                                           const Cancellation& /*cancellation*/) const {
  GN_REQUIRE(!request.metadata_field().empty(), "the request names no metadata field; ask for '",
             kSignaturesField, "'");
  for (const std::string& field : request.metadata_field()) {
    GN_REQUIRE(field == kSignaturesField, "there is no metadata field '", field, "', only '",
               kSignaturesField, "'");
  }
  GN_ASSIGN_OR_RETURN(const auto version, model_.Find(request.model_spec()));
  Describe(request.model_spec(), *version, *response.mutable_model_spec());
  response.mutable_model_spec()->clear_signature_name();
  proto::GetModelMetadataResponse::Entry& entry = *response.add_metadata();
  entry.set_key(kSignaturesField);
  entry.mutable_value()->set_type_url("type.googleapis.com/tensorflow.serving.SignatureDefMap");
  entry.mutable_value()->set_value(version->signatures().SerializeAsString());
  return OkStatus();
}

Status PredictionService::GetModelStatus(proto::GetModelStatusRequest& request,
                                         proto::GetModelStatusResponse& response,
                                         const Cancellation& /*cancellation*/) const {
  GN_ASSIGN_OR_RETURN(response, model_.Statuses(request.model_spec()));
  return OkStatus();
}

}  // namespace grapnel
