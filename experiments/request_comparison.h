// Two graphs' results on each of the user's requests.
#pragma once

#include "experiments/recording.h"

namespace grapnel {

// A graph to run, and the item whose requests it is fed.
struct ComparedSide {
  Recorder& recorder;
  const GrapplerItem& item;
};

struct RequestComparisonOptions {
  double tolerance = kDefaultTolerance;
  // Where all the requests would take longer, those after the first half of it are thinned out.
  double seconds = 30;
  Progress progress;
  bool only_first_shapes = false;  // For a graph that takes no others.
};

struct RequestComparison {
  Comparison outputs;                  // With its accuracy, where values are computed.
  std::optional<int64_t> first_wrong;  // The request that `outputs.difference` is about.
};

// Streams through the requests, which both items must have as many of. One that the expected side
// fails on is an error.
StatusOr<RequestComparison> CompareOnRequests(const ComparedSide& expected,
                                              const ComparedSide& actual,
                                              const RequestComparisonOptions& options);

}  // namespace grapnel
