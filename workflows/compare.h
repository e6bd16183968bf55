// Comparisons: of two variants' speed and results, of results before and after the passes, and of
// many pass settings.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "experiments/ab.h"
#include "experiments/tune.h"
#include "experiments/verify.h"
#include "workflows/check.h"
#include "workflows/optimize.h"
#include "workflows/scenario.h"

namespace grapnel::workflows {

// What one side of a comparison has in place of the scenario's.
struct SideSettings {
  bool operator==(const SideSettings&) const = default;

  std::optional<Runtime> runtime;
  int threads = 0;
  int inter_op_threads = 0;
  TensorFlowOptions tensorflow;
};

struct AbTestRequest {
  Scenario scenario;
  std::optional<ModelSource> other;  // B's model, where it is not A's.
  // Each side's passes. Where nothing else differs, they default to none and the scenario's.
  // Otherwise each side runs as Measure would run it, which in TensorFlow is as given. The
  // scenario's precision is B's alone.
  std::optional<std::string> a;
  std::optional<std::string> b;
  bool each = false;  // Also prices each of B's passes, by leaving it out.
  double tolerance = kDefaultTolerance;
  std::optional<double> budget;        // About how many seconds to spend.
  std::optional<double> max_slowdown;  // In percent.
  SideSettings a_with;
  SideSettings b_with;
};

struct AbSide {
  std::string model;
  std::string passes;
  std::optional<int64_t> peak_memory_bytes;  // Where a side has a lower precision.
};

struct SlowdownCheck {
  double allowed_percent = 0;
  std::optional<Culprits> culprits;  // Where B is surely slower than that.
};

struct AbTestResult {
  // Whether results match, where they are computed, and B is not too slow.
  bool passed() const;

  Assumptions assumptions;
  bool is_simulated = false;
  AbSide a;
  AbSide b;
  AbResult test;
  std::optional<SlowdownCheck> slowdown;
  std::optional<std::vector<PassPrice>> prices;
};

StatusOr<AbTestResult> AbTest(const AbTestRequest& request);

struct VerifyRequest {
  Scenario scenario;
  double tolerance = kDefaultTolerance;
};

struct VerifyResult {
  bool passed() const { return verification.outputs.match(); }

  Assumptions assumptions;
  grapnel::VerifyResult verification;
  RuntimeInfo runtime;
};

StatusOr<VerifyResult> Verify(const VerifyRequest& request);

struct TuneRequest {
  Scenario scenario;
  double tolerance = kDefaultTolerance;
  double budget = 60;  // About how many seconds to spend.
  // Unless empty, where to write the config with the best settings or, for TensorFlow, the model.
  std::string output;
  bool freeze = false;  // For TensorFlow: searches among frozen models.
};

struct TuneResult {
  bool passed() const;

  Assumptions assumptions;
  grapnel::TuneResult search;
  RuntimeInfo runtime;
  // The rest is for TensorFlow. Where the winner is the slower, `search.best` becomes none.
  std::optional<AbResult> gain;  // Of the winner over the model as given.
  bool freezes = false;
  std::optional<OptimizeResult> written;
};

StatusOr<TuneResult> Tune(const TuneRequest& request);

}  // namespace grapnel::workflows
