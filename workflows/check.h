// Whether a step costs more than a budget or a baseline allows.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "workflows/baseline.h"
#include "workflows/load_options.h"
#include "workflows/scenario.h"

namespace grapnel::workflows {

enum class Metric : uint8_t { kTime, kMemory, kFlops, kNodes };
inline constexpr Metric kMetrics[] = {Metric::kTime, Metric::kMemory, Metric::kFlops,
                                      Metric::kNodes};
// "time", "memory", "flops" or "nodes".
const char* NameOf(Metric metric);
const Cost& CostOf(const StepCosts& costs, Metric metric);

// Flops and nodes are those of the step as written.
struct Budgets {
  std::optional<double> max_step_time;    // In microseconds.
  std::optional<double> max_peak_memory;  // In bytes.
  std::optional<double> max_flops;
  std::optional<double> max_nodes;
  std::optional<double> max_p99;  // Of a request's latency under load, in microseconds.
};

struct BaselineOptions {
  std::string path;
  bool update = false;  // Writes it anew, and so compares nothing with it.
  double slack = 2;     // Percent of growth.
  // The same for time. By default `slack`, but at least 10 where time is measured.
  std::optional<double> time_slack;
};

struct CheckRequest {
  Scenario scenario;
  Budgets budgets;
  BaselineOptions baseline;
  LoadTestOptions load;  // For `max_p99`.
};

struct BudgetOutcome {
  Metric metric;
  double limit = 0;
  std::string set_by;
  bool passed = true;  // A measured time fails only where all of its interval is over.
};

struct LoadOutcome {
  LoadResult result;
  double max_p99 = 0;
  bool passed = true;  // A request that is not answered fails it too.
};

// The nodes to look at where a budget is exceeded, the worst first.
struct Culprits {
  Metric metric = Metric::kTime;
  bool grew = false;  // Otherwise they are the costliest.
  std::vector<Growth> nodes;
};

struct CheckResult {
  bool passed() const {
    return culprits.empty() && std::ranges::all_of(loads, &LoadOutcome::passed);
  }

  Assumptions assumptions;
  StepCosts costs;
  std::vector<BudgetOutcome> budgets;  // By metric.
  std::vector<Culprits> culprits;      // One for each metric that is over a budget.
  std::vector<LoadOutcome> loads;
  // How the baseline was set up otherwise. Absent where there was none.
  std::optional<std::vector<SetupChange>> setup_changes;
  std::string written_baseline;
  RuntimeInfo runtime;
};

StatusOr<CheckResult> Check(const CheckRequest& request);

}  // namespace grapnel::workflows
