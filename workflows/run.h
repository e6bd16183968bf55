// Running a step for real: once, or to time it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "experiments/measure.h"
#include "workflows/report/source_graph.h"
#include "workflows/scenario.h"

namespace grapnel::workflows {

struct RunRequest {
  Scenario scenario;
  std::string out;  // Unless empty, the folder to write the outputs into, as .npy files.
};

struct RunOutput {
  std::string name;
  Tensor value;
  std::string file;  // Absolute; empty where it was not written.
};

struct WrittenRequest {
  std::string name;
  std::vector<RunOutput> outputs;  // Without their values.
};

struct RunResult {
  Assumptions assumptions;
  double micros = 0;               // Of all its steps.
  std::vector<RunOutput> outputs;  // Of the fetches that have a value, for the first request.
  std::string out;
  RuntimeInfo runtime;
  std::optional<RequestUse> requests;
  // Of several requests, each has a folder within `out`, which is named by its number from 1.
  std::vector<WrittenRequest> written;
};

// One step, or one for each of the scenario's requests.
StatusOr<RunResult> Run(const RunRequest& request);

// Paths to write, unless empty.
struct CostFiles {
  Status Write(const Measurement& measurement) const;

  std::string trace;       // A timeline that Perfetto opens.
  std::string save_costs;  // The cost graph.
};

struct MeasureRequest {
  Scenario scenario;
  CostFiles files;
};

struct MeasureResult {
  Assumptions assumptions;
  Measurement measurement;
  std::optional<int64_t> threads;  // Unknown on a server.
  std::string target;
  bool is_folded = false;       // The passes left only constants, so no op was timed.
  std::vector<Origin> origins;  // What each of the measurement's nodes is in the model.
};

StatusOr<MeasureResult> Measure(const MeasureRequest& request);

}  // namespace grapnel::workflows
