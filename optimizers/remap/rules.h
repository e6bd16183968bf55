// The parts of `remap` that are used apart from its list of rules.
#pragma once

#include "optimizers/rule.h"

namespace grapnel {

class Scope;

// Folds batch norms, channel arithmetic and padding into layers that have their channels last.
void AddLayerFoldingRules(Rules& rules);

// Removes the control edges into stateless nodes that order no effect, since they stop fusions.
Status DropIdleWaits(Scope& scope);

// Puts an EnsureShape behind each image input of a residual network, for TensorFlow's own fusion.
Status RestateInputShapes(Scope& scope);

}  // namespace grapnel
