// TensorFlow Serving's PredictionService and ModelService, and gRPC's health check, for one model.
#pragma once

#include "server/models/metrics.h"
#include "server/models/served_model.h"
#include "server/transport.h"

namespace grapnel {

// Thread-safe.
class PredictionService {
 public:
  // `model` and `metrics` must outlive this.
  PredictionService(const ServedModel& model, const ServerLimits& limits, ServingMetrics& metrics)
      : model_(model), limits_(limits), metrics_(metrics) {}

  Status Handle(IncomingCall& call) const;
  // Counts a call that was refused before it came here.
  void NoteRefusal(const std::string& method, const Status& why) const;

 private:
  template <typename Request, typename Response>
  using Method = Status (PredictionService::*)(Request&, Response&, const Cancellation&) const;

  Status Dispatch(ServingMethod method, IncomingCall& call) const;
  template <typename Request, typename Response>
  Status Serve(Method<Request, Response> method, IncomingCall& call) const;
  Status CheckHealth(IncomingCall& call) const;

  Status Predict(proto::PredictRequest& request, proto::PredictResponse& response,
                 const Cancellation& cancellation) const;
  Status Classify(proto::ExampleRequest& request, proto::ClassificationResponse& response,
                  const Cancellation& cancellation) const;
  Status Regress(proto::ExampleRequest& request, proto::RegressionResponse& response,
                 const Cancellation& cancellation) const;
  Status MultiInference(proto::MultiInferenceRequest& request,
                        proto::MultiInferenceResponse& response,
                        const Cancellation& cancellation) const;
  Status GetModelMetadata(proto::GetModelMetadataRequest& request,
                          proto::GetModelMetadataResponse& response, const Cancellation&) const;
  Status GetModelStatus(proto::GetModelStatusRequest& request,
                        proto::GetModelStatusResponse& response, const Cancellation&) const;

  const ServedModel& model_;
  const ServerLimits limits_;
  ServingMetrics& metrics_;
};

}  // namespace grapnel
