// How requests are joined into batches, and TensorFlow Serving's file that says so.
#pragma once

#include <cstdint>
#include <string>

#include "base/status.h"

namespace grapnel {

// The defaults are TensorFlow Serving's.
struct BatchingOptions {
  bool operator==(const BatchingOptions&) const = default;

  int64_t max_batch_size = 1000;     // In rows.
  int64_t batch_timeout_micros = 0;  // How long a batch that is not full waits for more.
  int64_t max_enqueued_batches = 10;
  int num_batch_threads = 0;  // Batches that run at once. 0 is one for each core.
  std::string caveat;         // A sentence on what the file asks for that is not done.
};

// Reads a BatchingParameters message.
StatusOr<BatchingOptions> ReadBatchingParameters(const std::string& path);
// That message, as text.
std::string FormatBatchingParameters(const BatchingOptions& options);

}  // namespace grapnel
