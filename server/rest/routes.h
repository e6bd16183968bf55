// What a request's method and path ask for.
#pragma once

#include "proto/serving.pb.h"
#include "server/models/metrics.h"

namespace grapnel {

struct Route {
  enum class Kind : uint8_t { kModel, kLive, kReady, kMetrics };

  Kind kind = Kind::kModel;
  ServingMethod method = ServingMethod::kGetModelStatus;  // Of kModel.
  proto::ModelSpec spec;                                  // Of kModel.
};

// As in TensorFlow Serving, a wrong path is InvalidArgument under /v1/, and NotFound elsewhere.
StatusOr<Route> ParseRoute(absl::string_view http_method, absl::string_view target);

}  // namespace grapnel
