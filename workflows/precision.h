// A scenario's `precision` and `max_error`.
#pragma once

#include "workflows/setup.h"

namespace grapnel::workflows {

// Adds the pass that the options ask for, their budget, and the layers that it spares.
Status ApplyPrecision(const PassOptions& options, PassSettings& passes);

// Fails where the setup's passes narrow layers, which `what` cannot take.
Status RequireFloat32(const Setup& setup, absl::string_view what);

// Runs the step on this machine until its error is within `max_error`, sets `float_layers`, and
// says what it found.
StatusOr<std::string> MeetMaxError(Setup& setup);

// Says how many layers of the cluster's prepared step are narrow, where its passes make any so.
void NotePrecision(const Cluster& cluster, Assumptions& assumptions);

}  // namespace grapnel::workflows
