// The requests in TensorFlow Serving's PredictionLogs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace grapnel {

// Whether the record is laid out as a PredictionLog is, rather than as an Example or a
// SequenceExample. Each of them parses as the others.
bool IsPredictionLog(absl::string_view record);

struct LoggedRequest {
  // One, or one for each task of a multi-inference. No name stands for "serving_default".
  std::vector<std::string> signatures;
  // By the signature's keys. The Examples to classify or regress are under "inputs".
  std::map<std::string, Tensor> inputs;
};

StatusOr<LoggedRequest> ParsePredictionLog(absl::string_view record);

}  // namespace grapnel
