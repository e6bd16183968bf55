// TensorFlow runs Grappler over every model that it loads, and Grappler has faults of its own. A
// rewrite, or a variable that became a constant, can steer a model into one. So the last step for
// a written graph breaks up the patterns that Grappler gets wrong.
#pragma once

#include "optimizers/pipeline.h"

namespace grapnel {

// `Optimize` ends with this wherever it runs a pass for TensorFlow. No limit on time or rewrites
// applies. `explain` is as in PassSettings; what it does is added to `report`.
Status ShieldFromGrappler(GrapplerItem& item, const std::string& explain,
                          const PassContext& context, OptimizeReport& report);

}  // namespace grapnel
