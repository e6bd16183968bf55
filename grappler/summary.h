// What a model holds and what one step of it computes.
#pragma once

#include <string>
#include <vector>

#include "grappler/workload.h"

namespace grapnel {

struct OpSummary {
  std::string op;
  int nodes = 0;     // As stored, in the main graph and in functions.
  double flops = 0;  // Over one step, with every iteration of its loops.
  double bytes = 0;  // Read and written.
};

struct ModelSummary {
  std::vector<OpSummary> ops;  // Most flops first, then most nodes.
  // Elements of variables, and of floating-point or quantized constants other than scalars, that
  // the step reads.
  double parameters = 0;
  double parameter_bytes = 0;
  double flops = 0;
  double bytes = 0;
  // The share of `flops + bytes` that rests on an unknown op, shape, trip count or branch.
  double guessed_share = 0;
  std::vector<Workload::Loop> loops;
  std::vector<WorkContext::Port> outputs;  // Of the fetches that have a value; partly guessed.
  bool has_unknown_op = false;             // In the step. Guesses behind it are worthless.
};

// For the step that feeds the item's examples.
StatusOr<ModelSummary> Summarize(const GrapplerItem& item, const WorkloadOptions& options = {});

}  // namespace grapnel
