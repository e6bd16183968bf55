// The load tests that other workflows make.
#pragma once

#include "workflows/check.h"
#include "workflows/setup.h"

namespace grapnel::workflows {

// Latency and throughput with 1, 2, 4 and more clients, in about `seconds`. `step_micros` is the
// time of one step. Empty for a step that is no request, such as one that trains or saves.
StatusOr<std::vector<LoadResult>> TraceLoadCurve(const Setup& setup, const GrapplerItem& item,
                                                 double step_micros, double seconds);

// Runs each of the request's loads until it meets the p99 budget, `attempts` times at most.
Status CheckLoads(const CheckRequest& request, const Setup& setup, const GrapplerItem& item,
                  int attempts, CheckResult& result);

}  // namespace grapnel::workflows
