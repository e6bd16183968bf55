// What the workflows that put a model under load are told, and what they learn from one run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "experiments/load_tally.h"
#include "session/serving/batching_options.h"

namespace grapnel::workflows {

struct LoadTestOptions {
  bool operator==(const LoadTestOptions&) const = default;

  // A run for each. With neither, there is a client for each core.
  std::vector<int> clients;
  std::vector<double> rates;
  std::optional<double> seconds;  // Of each run. By default 10.
  int max_in_flight = 0;          // Of an open loop. 0 suits the runtime.
  int concurrency = 0;            // Steps that run at once. 0 is as `serve`, or TensorFlow, has it.
  std::string batching;           // A file of TensorFlow Serving's batching parameters.
  std::string name;               // Of the model on a target that serves models.
};

// How a model is served in this process. 0 is the runtime's default.
struct ServingSettings {
  bool operator==(const ServingSettings&) const = default;

  int threads = 0;
  int inter_op_threads = 0;
  int concurrency = 0;
  std::optional<BatchingOptions> batching;
};

struct LoadRow {
  ServingSettings settings;  // With the defaults filled in, and all 0 for a target.
  LoadResult result;
  double requests_per_step = 1;  // On average. More where they are batched.
  bool is_confirmation = false;  // A fresh run of a search's best.
};

}  // namespace grapnel::workflows
