// All that is known about a model's step, and the page that shows it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "experiments/ab.h"
#include "experiments/load_tally.h"
#include "workflows/display/wording.h"
#include "workflows/report/rewrites.h"
#include "workflows/report/step_profile.h"

namespace grapnel {

// The step on a simulated machine.
struct Forecast {
  std::string device;
  Interval micros;
  double peak_bytes = 0;
  bool fits = true;
  Prediction::Bound bound = Prediction::Bound::kOverhead;
  double guessed_share = 0;
  bool is_fitted = false;  // To measurements, rather than taken from a data sheet.
};

// The peak rates of the device that ran the step.
struct Roofs {
  struct Level {
    std::string name;
    double gigabytes_per_second = 0;
  };

  enum class Side { kNone, kMemory, kArithmetic };

  // The flops for each byte at which the roof of main memory meets that of arithmetic.
  double ridge() const { return gflops / levels[0].gigabytes_per_second; }
  // Of the ridge. The chart and the advice both go by this. None for a node without flops.
  Side SideOf(const NodeProfile& node) const {
    if (node.flops <= 0 || node.moved_bytes <= 0) return Side::kNone;
    return node.flops / node.moved_bytes < ridge() ? Side::kMemory : Side::kArithmetic;
  }

  double gflops = 0;
  std::vector<Level> levels;  // Main memory, then the caches.
};

struct ReportedInput {
  std::string name;  // Its key in the signature, where it has one.
  Shape shape;
  bool is_guessed = false;  // The model leaves a size open, and the user gave none.
};

// A model that `optimize` wrote, run in TensorFlow against the original.
struct WrittenModel {
  bool freezes = false;
  Suggestion command;              // That writes it.
  std::optional<AbResult> result;  // Absent after a failure.
  std::string failure;
  // How the original's results differ, where this model's are those that it gives without Grappler.
  std::string fault_of_original;
};

struct TensorFlowTrial {
  // The fastest of the models that are surely faster and give the same results, or null.
  const WrittenModel* Promised() const;
  // Why there is none, in a few words.
  std::string WhyNoPromise() const;

  std::string obstacle;  // Why it has no models.
  std::string setting;   // "TensorFlow 2.19.1 (tf.saved_model.load, 2 threads)".
  std::vector<WrittenModel> models;
};

struct Report {
  std::string model;
  std::string device;
  int64_t threads = 0;  // 0 for an accelerator.
  bool is_simulated = false;
  RuntimeInfo runtime;
  // Whose kernels were timed, to follow "in".
  std::string kernels = "grapnel's own runtime";
  // The options that make another command run the step in the same place.
  std::vector<Suggestion::Option> where;
  std::vector<ReportedInput> inputs;
  std::string passes;  // A spec, as in PassSettings::Select.
  std::vector<std::string> assumptions;
  std::vector<std::string> omissions;  // What the report lacks, and why.

  Interval step_micros;
  int timed_steps = 0;
  int64_t peak_memory_bytes = 0;
  StepProfile profile;

  // Against no pass: the step's passes or, where it has none, the default ones.
  std::optional<AbResult> all_passes;
  std::vector<PassPrice> pass_prices;
  std::vector<Rewrite> rewrites;  // By the same passes.
  TensorFlowTrial tensorflow;

  std::optional<Forecast> predicted;  // For the device that ran the step.
  std::string predicted_from;         // Where that device's profile came from.
  std::optional<Roofs> roofs;
  // How much more a larger batch gets done in a second. 0 where there is none.
  int64_t larger_batch = 0;
  double larger_batch_gain = 0;
  std::vector<Forecast> other_devices;
  std::vector<LoadResult> under_load;  // With more and more clients.
};

struct Advice {
  std::string title;
  std::string detail;
  std::optional<Suggestion> suggestion;
};

// What to do about the step, the most pressing first.
std::vector<Advice> Advise(const Report& report);

}  // namespace grapnel
