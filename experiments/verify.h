// Whether the passes change a result, and which rewrite does.
#pragma once

#include "experiments/compare.h"
#include "experiments/experiment.h"

namespace grapnel {

struct VerifyOptions {
  enum class Graphs : uint8_t {
    kAll,
    kWritten,          // For TensorFlow, which runs no plan of grapnel's.
    kWrittenAndLoaded  // For a cluster that runs only files, which it writes with its own passes.
  };

  double tolerance = kDefaultTolerance;
  Progress progress;
  // Of the model. `optimize` leaves these alone, unless it freezes.
  std::vector<std::string> control_flow_tensors;
  Graphs graphs = Graphs::kAll;
  ClusterFactory reference;  // Unless empty, where the plain graph runs.
};

// One of the graphs that the passes make of a step.
struct RewrittenGraph {
  const char* name;         // "written".
  const char* description;  // "the graph that `optimize` writes".
  Target::Kind target;
  bool fixes_shapes;
  bool freezes;
};

struct InputTrial {
  std::string inputs;    // "as given", "with NaN".
  bool skipped = false;  // The plain graph itself fails on them.
  Comparison outputs;    // Over all the graphs.
};

struct VerifyResult {
  // Both up to the first that differs.
  std::vector<RewrittenGraph> graphs;
  std::vector<InputTrial> trials;
  Comparison outputs;  // Over all the trials.
  // Where results differ: the rewrite of the last graph after which they first do.
  std::optional<RewriteRecord> culprit;
  // Which graph `outputs.accuracy` is of: the one that differs on a request, or else the first.
  std::optional<RewrittenGraph> accuracy_of;
};

// Compares the plain graph with each plan that a cluster may run, and with the graphs that
// `optimize` writes, on the item's requests, and on its feeds and all their variants (see
// input_variants.h). Fast math promises nothing on NaN and infinities, so it leaves those out.
StatusOr<VerifyResult> VerifyPasses(const ClusterFactory& factory, const GrapplerItem& item,
                                    const PassSettings& passes, const VerifyOptions& options = {});

}  // namespace grapnel
