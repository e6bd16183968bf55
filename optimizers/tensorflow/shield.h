// TensorFlow runs Grappler over every model that it loads, and Grappler has faults of its own. A
// rewrite, or a variable that became a constant, can steer a model into one. So the last step for
// a written graph breaks up the patterns that Grappler gets wrong.
#pragma once

#include "optimizers/pass_run.h"

namespace grapnel {

Status ShieldFromGrappler(PassRun& run);

}  // namespace grapnel
