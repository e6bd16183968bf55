// TFRecord files, Examples and PredictionLogs for tests.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace grapnel {

// The bytes of a plain TFRecord file.
std::string RecordsOf(const std::vector<std::string>& records);

// Each tensor holds strings, float32 or int64. A list's first axis is its steps.
std::string ExampleOf(const std::map<std::string, Tensor>& features,
                      const std::map<std::string, Tensor>& feature_lists = {});
std::string PredictLogOf(const std::map<std::string, Tensor>& inputs,
                         const std::string& signature = "");

}  // namespace grapnel
