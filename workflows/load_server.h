// A server that speaks TensorFlow Serving's protocol, as something to put under load.
#pragma once

#include "experiments/load.h"
#include "workflows/load_options.h"
#include "workflows/setup.h"

namespace grapnel::workflows {

struct ServerUnderLoad {
  LoadTarget target;
  Assumptions assumptions;
  std::vector<std::string> notes;
  bool has_generated_inputs = false;
};

bool HasModel(const Scenario& scenario);
// Whether the scenario's target is taken to serve models, rather than sessions.
bool TargetServesModels(const Scenario& scenario, const LoadTestOptions& options);
// Encodes its requests: the scenario's model's or, without one, those that the server's metadata
// describes.
StatusOr<ServerUnderLoad> ReachServer(const Setup& setup, const LoadTestOptions& options);

}  // namespace grapnel::workflows
