// Which of two variants is faster, and whether they agree.
#pragma once

#include "base/statistics.h"
#include "experiments/compare.h"
#include "experiments/experiment.h"
#include "experiments/request_sample.h"

namespace grapnel {

struct Variant {
  const GrapplerItem& item;
  PassSettings passes;
  // The feeds whose values are made up. Results are compared on ordinary variants of them too.
  std::vector<std::string> generated_feeds;
  ClusterFactory factory;  // Where this side runs, if not on the test's own clusters.
};

struct AbOptions {
  int steps = 0;         // Timed steps of each side in all; 0 chooses.
  int warmup_steps = 2;  // In each round, after the first step.
  double budget_seconds =
      15;  // It ends sooner where the interval is tight, and later for slow models.
  double tolerance = kDefaultTolerance;
  Progress progress;
  // Where starting both sides takes longer, later rounds keep their sessions, and the interval is
  // widened for the luck that is then not resampled.
  std::optional<double> most_start_seconds;
  // Unless empty, where A runs again if the results differ: slowly, but surely right.
  ClusterFactory reference;
};

enum class Verdict { kFaster, kSlower, kNoDifference };
// "faster", "slower" or "no_difference".
absl::string_view NameOf(Verdict verdict);

struct AbResult {
  Interval speedup;                          // A's time over B's.
  Verdict verdict = Verdict::kNoDifference;  // On B: whether the interval leaves out 1.
  double a_micros = 0;                       // Medians.
  double b_micros = 0;
  int rounds = 0;
  int steps = 0;       // Timed, of each side.
  Comparison outputs;  // And, over several steps, the variables that a step writes.
  // Where B differs from A and not from the reference: how. `outputs` is then against that.
  std::string fault_of_a;
  RuntimeInfo a_runtime;
  RuntimeInfo b_runtime;
  // Where the items have requests: those that were timed. The speed-up is of their total time.
  std::optional<RequestUse> requests;
};

// On the feeds, and on ordinary variants of the generated ones. Items with requests are compared on
// as many of those as take about `seconds`.
StatusOr<Comparison> CompareResults(const ClusterFactory& factory, const Variant& a,
                                    const Variant& b, double tolerance = kDefaultTolerance,
                                    double seconds = 30, const Progress& progress = {});

// Each round starts both sides afresh and alternates between them, so that the interval covers
// both drift in the machine and the luck of where a session's memory lies. Both sides get the
// same requests in each turn.
StatusOr<AbResult> RunAbTest(const ClusterFactory& factory, const Variant& a, const Variant& b,
                             const AbOptions& options = {});

struct PassPrice {
  std::string pass;
  int64_t rewrites = 0;
  // All the passes against all but this one. Absent where leaving it out changes nothing, or
  // where time ran out.
  std::optional<AbResult> result;
};

// What each of the variant's passes adds to the others. Those with the most rewrites are timed
// first, and none starts after `limit_seconds`.
StatusOr<std::vector<PassPrice>> PriceEachPass(const ClusterFactory& factory,
                                               const Variant& variant,
                                               const AbOptions& options = {},
                                               std::optional<double> limit_seconds = {});

}  // namespace grapnel
