// The tensors of a Predict call, from and to its messages.
#pragma once

#include "server/limits.h"
#include "server/models/served_model.h"

namespace grapnel {

// Moves them out of the request. Together they may take no more than a message may.
StatusOr<KeyedTensors> TakeInputs(proto::PredictRequest& request, const ServerLimits& limits);

// Every element goes into the list of its type, such as `float_val`, where clients look for it.
Status AddOutputs(const KeyedTensors& outputs, const ServerLimits& limits,
                  proto::PredictResponse& response);

}  // namespace grapnel
