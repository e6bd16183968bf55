// The bodies of a :predict request and of its answer.
#pragma once

#include <string>

#include "server/models/served_model.h"
#include "session/rest/json_document.h"

namespace grapnel {

// Rows are "instances" and "predictions"; columns are "inputs" and "outputs".
enum class TensorLayout : uint8_t { kRows, kColumns };

struct JsonPrediction {
  std::string signature;
  TensorLayout layout = TensorLayout::kColumns;
  KeyedTensors inputs;
};

// Of any request's body, which must be an object. Empty where it names none.
StatusOr<std::string> ReadSignatureName(const JsonValue& body);

// The named signature gives the tensors' types.
StatusOr<JsonPrediction> ReadPredictJson(const JsonValue& body,
                                         const proto::SignatureDefMap& signatures);
StatusOr<std::string> WritePredictJson(const KeyedTensors& outputs, TensorLayout layout,
                                       int64_t max_bytes);

}  // namespace grapnel
