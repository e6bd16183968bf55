#include "session/prediction/prediction_client.h"

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <chrono>

#include "formats/messages.h"
#include "proto/serving.pb.h"
#include "session/remote/master_channel.h"
#include "session/remote/protocol.h"
#include "session/rest/http_client.h"
#include "session/rest/rest_requests.h"

namespace grapnel {
namespace {

constexpr char kSignatureField[] = "signature_def";

class GrpcClient final : public PredictionClient {
 public:
  GrpcClient(const std::shared_ptr<grpc::Channel>& channel, proto::ModelSpec spec)
      : stub_(channel), spec_(std::move(spec)) {}

  StatusOr<proto::SignatureDefMap> Signatures(const Cancellation& cancellation) override {
    proto::GetModelMetadataRequest request;
    *request.mutable_model_spec() = spec_;
    request.add_metadata_field(kSignatureField);
    const grpc::Slice sent(request.SerializeAsString());
    grpc::ByteBuffer answer;
    GN_RETURN_IF_ERROR(
        Call("/tensorflow.serving.PredictionService/GetModelMetadata", sent, answer, cancellation));
    grpc::Slice bytes;
    proto::GetModelMetadataResponse response;
    proto::SignatureDefMap signatures;
    bool is_whole = answer.DumpToSingleSlice(&bytes).ok() &&
                    response.ParseFromArray(bytes.begin(), static_cast<int>(bytes.size()));
    for (const auto& entry : response.metadata()) {
      if (entry.key() == kSignatureField)
        is_whole &= signatures.ParseFromString(entry.value().value());
    }
    if (!is_whole) return Internal("the server's metadata is damaged");
    return signatures;
  }

  StatusOr<std::string> Encode(const PredictCall& call) const override {
    proto::PredictRequest request;
    *request.mutable_model_spec() = spec_;
    request.mutable_model_spec()->set_signature_name(call.signature);
    for (const auto& [key, value] : call.inputs) {
      proto::KeyedTensor& input = *request.add_inputs();
      input.set_key(key);
      GN_RETURN_IF_ERROR(EncodeTensor(value, *input.mutable_value()));
    }
    for (const std::string& key : call.outputs) request.add_output_filter(key);
    GN_REQUIRE(request.ByteSizeLong() <= kMaxMessageBytes, "a request holds under 2 GiB");
    return request.SerializeAsString();
  }

  Status Predict(const std::string& encoded, const Cancellation& cancellation) override {
    // A copy, since gRPC may still be writing it after a call is cancelled.
    const grpc::Slice sent(encoded);
    grpc::ByteBuffer answer;
    return Call(predict_method_, sent, answer, cancellation);
  }

 private:
  Status Call(const std::string& method, const grpc::Slice& sent, grpc::ByteBuffer& answer,
              const Cancellation& cancellation) {
    grpc::ClientContext context;
    grpc::Status status;
    const auto call = stub_.PrepareUnaryCall(&context, method, grpc::ByteBuffer(&sent, 1), &queue_);
    call->StartCall();
    call->Finish(&answer, &status, &status);
    const Status stopped = AwaitCall(queue_, context, cancellation);
    if (status.ok()) return OkStatus();
    return stopped.ok() ? ErrorOfCall(status.error_code(), status.error_message()) : stopped;
  }

  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  const proto::ModelSpec spec_;
  const std::string predict_method_ = "/tensorflow.serving.PredictionService/Predict";
};

class RestClient final : public PredictionClient {
 public:
  RestClient(HttpUrl url, std::unique_ptr<HttpClient> client, const std::string& model_path)
      : url_(std::move(url)),
        client_(std::move(client)),
        metadata_path_(model_path + "/metadata"),
        predict_path_(model_path + ":predict") {}

  StatusOr<proto::SignatureDefMap> Signatures(const Cancellation& cancellation) override {
    GN_ASSIGN_OR_RETURN(HttpResponse response, client_->Get(metadata_path_, cancellation));
    GN_RETURN_IF_ERROR(StatusOfResponse(response));
    return SignaturesFromMetadataJson(std::move(response.body));
  }

  StatusOr<std::string> Encode(const PredictCall& call) const override {
    GN_REQUIRE(call.outputs.empty(),
               "REST gives all of a signature's outputs; leave out `fetches`");
    return PredictRequestJson(call.signature, call.inputs);
  }

  Status Predict(const std::string& encoded, const Cancellation& cancellation) override {
    GN_ASSIGN_OR_RETURN(const HttpResponse response,
                        client_->Post(predict_path_, encoded, cancellation));
    return StatusOfResponse(response);
  }

  StatusOr<std::optional<PostEndpoint>> FindEndpoint(
      const Cancellation& cancellation) const override {
    if (url_.uses_tls) return std::nullopt;
    return PostEndpoint::Find(url_.address, predict_path_, cancellation);
  }

 private:
  const HttpUrl url_;
  const std::unique_ptr<HttpClient> client_;
  const std::string metadata_path_;
  const std::string predict_path_;
};

}  // namespace

StatusOr<std::unique_ptr<PredictionClient>> PredictionClient::Create(const std::string& target,
                                                                     const TlsFiles& tls,
                                                                     const std::string& model) {
  proto::ModelSpec spec;
  spec.set_name(model);
  if (!IsHttpTarget(target)) {
    GN_REQUIRE(target.starts_with("grpc://"),
               "a target is grpc://HOST:PORT, http://HOST:PORT or https://HOST:PORT, not '", target,
               "'");
    GN_ASSIGN_OR_RETURN(const std::shared_ptr<grpc::Channel> channel, OpenChannel(target, tls));
    return std::make_unique<GrpcClient>(channel, std::move(spec));
  }
  GN_ASSIGN_OR_RETURN(const HttpUrl url, HttpUrl::Parse(target));
  GN_ASSIGN_OR_RETURN(std::unique_ptr<HttpClient> client, HttpClient::Create(url, tls));
  return std::make_unique<RestClient>(url, std::move(client), url.path + RestModelPath(spec));
}

bool IsHttpTarget(const std::string& target) {
  return target.starts_with("http://") || target.starts_with("https://");
}

}  // namespace grapnel
