// Finding what a step costs, for budgets.
#pragma once

#include <string>

#include "workflows/baseline.h"
#include "workflows/check.h"
#include "workflows/setup.h"

namespace grapnel::workflows {

// Adds the flops and nodes, of the largest request where there are several. They are the model's
// own, so that better passes do not hide a larger model. Gives the first node whose work is
// unknown, or "".
StatusOr<std::string> CountWork(const Setup& setup, const GrapplerItem& item, StepCosts& costs);

// Such a node would count as nearly free, and so pass any budget that is counted or predicted.
Status RequireKnownWork(const Setup& setup, const ModelSource& model, const std::string& uncounted,
                        Metric metric);

// Sets the time and memory, and gives what they are from.
StatusOr<Measurement> TimeStep(const Setup& setup, Cluster& cluster, const GrapplerItem& item,
                               StepCosts& costs);

// The nodes that grew most or, where none did or `before` is null, the costliest.
Culprits FindCulprits(Metric metric, const StepCosts* before, const StepCosts& now);

}  // namespace grapnel::workflows
