#include "server/rest/rest_server.h"

#include <new>

#include "absl/cleanup/cleanup.h"
#include "server/rest/example_json.h"
#include "server/rest/http_server.h"
#include "server/rest/model_json.h"
#include "server/rest/predict_json.h"
#include "server/rest/routes.h"

namespace grapnel {
namespace {

constexpr char kPrometheusText[] = "text/plain; version=0.0.4; charset=utf-8";

Status CheckNotLate(const HttpRequest& request) {
  return request.is_late() ? Unavailable("the server is stopping") : OkStatus();
}

class ModelRestServer final : public RestServer {
 public:
  ModelRestServer(const RestOptions& options, const ServedModel& model, ServingMetrics& metrics)
      : options_(options), model_(model), metrics_(metrics) {}

  Status Listen() {
    GN_ASSIGN_OR_RETURN(http_, HttpServer::Start(options_, [this](HttpRequest& request) {
                          return Handle(request);
                        }));
    return OkStatus();
  }

  const Address& address() const override { return http_->address(); }
  std::string url() const override {
    return Str(options_.tls.empty() ? "http://" : "https://", address().ToString());
  }
  void BeginDrain() override { http_->BeginDrain(); }
  void Drain(const Cancellation& deadline) override {
    BeginDrain();
    http_->AwaitAnswers(deadline);
  }

 private:
  HttpResponse Handle(HttpRequest& request) {
    const StatusOr<Route> route = ParseRoute(request.head().method, request.head().target);
    if (!route.ok()) return ErrorResponse(route.status());
    if (route->kind == Route::Kind::kLive) return {.body = "{\"live\":true}\n"};
    if (route->kind == Route::Kind::kReady) return Readiness(request);
    if (route->kind == Route::Kind::kMetrics)
      return {.body = metrics_.ToPrometheusText(), .content_type = kPrometheusText};

    int64_t start_nanos = NowNanos();
    StatusOr<std::string> json = Answer(*route, request, start_nanos);
    metrics_.Record(ServingProtocol::kRest, route->method, json.status(), NowNanos() - start_nanos);
    return json.ok() ? HttpResponse{.body = *std::move(json)} : ErrorResponse(json.status());
  }

  HttpResponse Readiness(const HttpRequest& request) const {
    proto::ModelSpec latest;
    latest.set_name(model_.name());
    Status status = CheckNotLate(request);
    status.Update(model_.Find(latest).status());
    return status.ok() ? HttpResponse{.body = "{\"ready\":true}\n"}
                       : ErrorResponse(Unavailable(status.message()));
  }

  // `start_nanos` is moved to when the body has arrived: a client's own pace is not latency.
  StatusOr<std::string> Answer(const Route& route, HttpRequest& request, int64_t& start_nanos) try {
    GN_RETURN_IF_ERROR(CheckNotLate(request));
    if (route.method == ServingMethod::kGetModelStatus) {
      GN_ASSIGN_OR_RETURN(const auto statuses, model_.Statuses(route.spec));
      return WriteStatusJson(statuses);
    }
    if (route.method == ServingMethod::kGetModelMetadata) {
      GN_ASSIGN_OR_RETURN(const auto version, model_.Find(route.spec));
      return WriteMetadataJson(model_.name(), *version);
    }
    if (request.connection().is_spare()) {
      return Unavailable("the server has its limit of ", options_.limits.max_connections,
                         " connections (`max_connections`)");
    }
    GN_ASSIGN_OR_RETURN(std::string body, request.ReadBody());
    start_nanos = NowNanos();
    return Infer(route, std::move(body), request.connection().cancellation());
  } catch (const std::bad_alloc&) {
    return ResourceExhausted("the server is out of memory");
  }

  StatusOr<std::string> Infer(const Route& route, std::string body,
                              const Cancellation& cancellation) {
    const absl::Cleanup release = [this] { --calls_; };
    if (++calls_ > options_.limits.max_calls) {
      return ResourceExhausted("the server is running its limit of ", options_.limits.max_calls,
                               " calls (`max_calls`)");
    }
    GN_ASSIGN_OR_RETURN(const auto version, model_.Find(route.spec));
    GN_ASSIGN_OR_RETURN(std::unique_ptr<JsonDocument> document,
                        JsonDocument::Parse(std::move(body)));
    GN_ASSIGN_OR_RETURN(std::string json, route.method == ServingMethod::kPredict
                                              ? Predict(*version, std::move(document), cancellation)
                                              : RunExamples(route.method, *version,
                                                            std::move(document), cancellation));
    GN_RETURN_IF_ERROR(CheckMessageSize(std::ssize(json), options_.limits));
    return json;
  }

  StatusOr<std::string> Predict(const ServedVersion& version, std::unique_ptr<JsonDocument> body,
                                const Cancellation& cancellation) const {
    GN_ASSIGN_OR_RETURN(const JsonPrediction request,
                        ReadPredictJson(body->root(), version.signatures()));
    body.reset();  // Not held while the request waits.
    GN_ASSIGN_OR_RETURN(const KeyedTensors outputs,
                        version.Predict(request.signature, request.inputs, {}, cancellation));
    const int64_t max_bytes = options_.limits.max_message_bytes;
    const int64_t room = std::max<int64_t>(MemoryLimit() - MemoryInUse(), 0);
    StatusOr<std::string> json =
        WritePredictJson(outputs, request.layout, std::min(max_bytes, room));
    if (!absl::IsResourceExhausted(json.status())) return json;
    return ResourceExhausted(json.status().message(),
                             room < max_bytes ? " (`max_memory`)" : " (`max_message_bytes`)");
  }

  static StatusOr<std::string> RunExamples(ServingMethod method, const ServedVersion& version,
                                           std::unique_ptr<JsonDocument> body,
                                           const Cancellation& cancellation) {
    GN_ASSIGN_OR_RETURN(const std::string signature, ReadSignatureName(body->root()));
    GN_ASSIGN_OR_RETURN(const proto::ExampleInput input, ReadExamplesJson(body->root()));
    body.reset();
    if (method == ServingMethod::kClassify) {
      GN_ASSIGN_OR_RETURN(const auto classes, version.Classify(signature, input, cancellation));
      return WriteResultsJson(classes);
    }
    GN_ASSIGN_OR_RETURN(const auto values, version.Regress(signature, input, cancellation));
    return WriteResultsJson(values);
  }

  const RestOptions options_;
  const ServedModel& model_;
  ServingMetrics& metrics_;
  std::atomic<int> calls_ = 0;
  std::unique_ptr<HttpServer> http_;  // Last, so that its threads end first.
};

}  // namespace

StatusOr<std::unique_ptr<RestServer>> RestServer::Start(const RestOptions& options,
                                                        const ServedModel& model,
                                                        ServingMetrics& metrics) {
  auto server = std::make_unique<ModelRestServer>(options, model, metrics);
  GN_RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace grapnel
