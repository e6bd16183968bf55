// The settings and the load with the most throughput within a budget for the p99.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "experiments/load_tally.h"

namespace grapnel {

// One way to serve, as far as the search needs to know it.
struct LoadCandidate {
  int first_clients = 1;  // About as many as keep it busy.
  int least_clients = 1;  // With fewer, it is no different from another candidate.
  // An earlier candidate that is surely quicker to answer. Where that is too slow, so is this.
  std::optional<size_t> quicker;
};

struct LoadTrial {
  size_t candidate = 0;
  LoadResult result;
  bool is_confirmation = false;
};

struct LoadSearchOptions {
  double max_p99_micros = 0;
  double budget_seconds = 60;
  std::optional<double> trial_seconds;  // By default a share of the budget.
  std::vector<LoadCandidate> candidates;
  std::vector<Load> loads;  // Unless empty, the only ones to try.
  // With `is_fresh`, nothing may be kept from the runs before.
  std::function<StatusOr<LoadResult>(size_t candidate, const Load& load, double seconds,
                                     bool is_fresh)>
      run;
  std::function<double()> seconds_spent;
};

struct LoadSearchResult {
  std::vector<LoadTrial> trials;  // In order.
  bool has_winner = false;        // Then it is the last trial, which confirms an earlier one.
  size_t untried_candidates = 0;  // For lack of time.
};

// Doubles or halves each candidate's clients until the budget or its throughput's peak is crossed,
// and then bisects. The best of many short runs is partly luck, so it counts only once a fresh and
// longer run meets the budget too.
StatusOr<LoadSearchResult> SearchLoad(const LoadSearchOptions& options);

}  // namespace grapnel
