// Latency and throughput under load, and the settings that give the most throughput.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "workflows/load_options.h"
#include "workflows/scenario.h"

namespace grapnel::workflows {

struct LoadTestRequest {
  // With a server of models as its target, it needs no model.
  Scenario scenario;
  LoadTestOptions load;
  std::optional<double> price;    // Of the machine, for an hour.
  std::optional<double> max_p99;  // In microseconds. Asks for a search.
  std::optional<double> budget;   // About how many seconds a search takes. By default 60.
  std::string output;             // Unless empty, the file for the settings that a search finds.
};

// The settings that a search found, as servers take them.
struct ServerSettings {
  std::string tensorflow_serving_flags;
  std::string serve_flags;          // Of `grapnel serve`.
  std::string batching_parameters;  // The text of their file. Empty without batching.
};

struct LoadTestResult {
  bool passed() const { return max_p99 ? has_winner : !is_cut_short; }

  Assumptions assumptions;
  RuntimeInfo runtime;
  std::string target;
  std::vector<LoadRow> rows;       // One for each load, or each run of a search.
  std::vector<std::string> notes;  // On all of them.
  bool is_cut_short = false;       // A load failed altogether, and the rows are those before it.
  std::optional<double> price;
  std::optional<double> max_p99;
  bool has_winner = false;                 // Then it is the last row.
  std::optional<ServerSettings> settings;  // The winner's, unless it is a target.
  std::string output;                      // Empty where nothing was written.
};

StatusOr<LoadTestResult> LoadTest(const LoadTestRequest& request);

}  // namespace grapnel::workflows
