// The requests that a SavedModel carries for warming a server up.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/readable_files.h"
#include "base/tensor.h"

namespace grapnel {

// TensorFlow Serving's limit.
inline constexpr int64_t kMaxWarmupRecords = 1000;

// The path of assets.extra/tf_serving_warmup_requests, or "" where the folder has none. An error
// where it is a link to a file that is not `readable`.
StatusOr<std::string> FindWarmupFile(const std::string& folder, const ReadableFiles& readable);

struct WarmupRequest {
  std::string signature;  // Never empty.
  // By the signature's keys. The Examples to classify or regress are under "inputs".
  std::map<std::string, Tensor> inputs;
  std::string name;  // Its file and record, for errors.
};

// None where the folder has no such file. Each task of a multi-inference is a request.
StatusOr<std::vector<WarmupRequest>> ReadWarmupRequests(const std::string& folder);

}  // namespace grapnel
