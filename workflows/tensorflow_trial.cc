#include "workflows/tensorflow_trial.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "base/clock.h"
#include "base/interrupt.h"
#include "clusters/tensorflow/child_process.h"
#include "formats/files.h"
#include "workflows/written_model.h"

namespace grapnel::workflows {
namespace {

// TensorFlow takes about half of this to import.
constexpr double kLeastSeconds = 10;
// For the timed steps of one model.
constexpr double kTimingSeconds = 10;

// A GraphDef has no checkpoint, so `optimize` freezes what it must by itself.
bool CanFreeze(const Model& model) {
  const Graph& graph = model.module.graph;
  return model.format != ModelFormat::kGraphDef &&
         std::ranges::any_of(graph.NodeIds(),
                             [&](NodeId id) { return graph.node(id).Has(kVariable); });
}

// Of the model's own format, and never its own name.
std::string OutputName(const Model& model, const std::string& path, bool freezes) {
  const std::string stem =
      path.empty() ? "model" : std::filesystem::path(ResolvedPath(path)).stem().string();
  return Str(freezes ? "frozen_" : "optimized_", stem, ExtensionOf(model.format));
}

class Trial {
 public:
  Trial(const Setup& setup, const Subject& subject, std::string passes,
        std::optional<double> seconds)
      : setup_(setup), subject_(subject), passes_(std::move(passes)), seconds_(seconds) {}

  StatusOr<TensorFlowTrial> Run() && {
    if (const Status status = TryEach(); !status.ok())
      trial_.obstacle = std::string(status.message());
    GN_RETURN_IF_ERROR(CheckInterrupt());
    std::ranges::stable_sort(trial_.models, {}, &WrittenModel::freezes);
    return std::move(trial_);
  }

 private:
  double SecondsLeft() const { return seconds_.value_or(HUGE_VAL) - SecondsSince(start_nanos_); }

  Status TryEach() {
    const Scenario& scenario = setup_.scenario();
    GN_REQUIRE(!setup_.is_simulated(), "A simulation runs nothing.");
    GN_REQUIRE(scenario.cluster.target.empty() && !scenario.cluster_factory,
               "The step runs elsewhere; `ab` compares a written model with the original there.");
    GN_REQUIRE(absl::AsciiStrToLower(scenario.cluster.device) == "cpu",
               "TensorFlow is timed only on the CPU.");
    GN_REQUIRE(SecondsLeft() >= kLeastSeconds, "`budget` left no time to start it.");
    GN_ASSIGN_OR_RETURN(Setup original, Setup::Create(InTensorFlow(setup_, subject_)));
    GN_RETURN_IF_ERROR(TryEachBeside(original));

    // A loader that the user did not choose gives way to a session. Asking first would cost a load.
    std::optional<TensorFlowLoader>& loader = original.scenario().cluster.tensorflow.loader;
    const auto has_failed = [](const WrittenModel& model) { return !model.failure.empty(); };
    if (loader == scenario.cluster.tensorflow.loader ||
        !std::ranges::all_of(trial_.models, has_failed) || !RefusalOf(original, subject_)) {
      return OkStatus();
    }
    loader = TensorFlowLoader::kSession;
    trial_.models.clear();
    return TryEachBeside(original);
  }

  Status TryEachBeside(const Setup& original) {
    GN_ASSIGN_OR_RETURN(const RuntimeInfo runtime, original.DescribeRuntime());
    trial_.setting = runtime.ToString();

    // Freezing lets the most rules apply, so it has the first claim on the time.
    double last_seconds = 0;
    for (const bool freezes : {true, false}) {
      if (freezes && !CanFreeze(subject_.model)) continue;
      GN_REQUIRE(SecondsLeft() > last_seconds, "`budget` left no time to try the model",
                 trial_.models.empty() ? "." : " with live variables.");
      const int64_t start = NowNanos();
      WrittenModel& model = trial_.models.emplace_back(WrittenModel{freezes, CommandOf(freezes)});
      const Status status = WriteAndCompare(original, model);
      GN_RETURN_IF_ERROR(CheckInterrupt());
      model.failure = std::string(status.message());
      last_seconds = SecondsSince(start);
    }
    return OkStatus();
  }

  // With the options that choose the step, this says all that RequestOf does.
  Suggestion CommandOf(bool freezes) const {
    const Scenario& scenario = setup_.scenario();
    Suggestion command{"optimize"};
    if (passes_ != "default") command.options.push_back({"passes", passes_});
    if (scenario.passes.fast_math) command.options.push_back({"fast_math"});
    if (scenario.runtime.allow_file_writes) command.options.push_back({"allow_file_writes"});
    if (freezes) command.options.push_back({"freeze"});
    command.options.push_back(
        {"output", OutputName(subject_.model, scenario.model.stored_path(), freezes)});
    return command;
  }

  OptimizeRequest RequestOf(bool freezes, const std::string& output) const {
    const Scenario& given = setup_.scenario();
    return {.scenario = {.model = given.model,
                         .step = given.step,
                         .passes = {passes_, given.passes.fast_math},
                         .cluster = {.tensorflow = {given.cluster.tensorflow.python}},
                         .runtime = {.threads = given.runtime.threads,
                                     .timeout = given.runtime.timeout,
                                     .allow_file_writes = given.runtime.allow_file_writes},
                         .progress = given.progress,
                         .tensorflow_cache = given.tensorflow_cache},
            .output = output,
            .transforms = {.freeze = freezes}};
  }

  Status WriteAndCompare(const Setup& original, WrittenModel& model) const {
    const bool freezes = model.freezes;
    GN_ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create());
    const std::string path = JoinPath(folder->path(), OutputName(subject_.model, "", freezes));
    GN_RETURN_IF_ERROR(Optimize(RequestOf(freezes, path)).status());
    const Setup written =
        WithStepOf(subject_, {.path = path, .tags = subject_.model.tags}, original);
    GN_ASSIGN_OR_RETURN(const Subject loaded, LoadWithStepOf(subject_, written));

    const BuiltItem& built = subject_.built;
    const Variant a{built.item, PassSettings(), built.generated_feeds};
    const Variant b{loaded.built.item, PassSettings(), built.generated_feeds,
                    written.ComparisonFactory()};
    AbOptions options =
        original.AbOptionsWith(kDefaultTolerance, std::min(kTimingSeconds, SecondsLeft() / 4));
    options.progress = [&](const std::string& activity) {
      original.scenario().progress(Str("the written model in TensorFlow, ", activity));
    };
    GN_ASSIGN_OR_RETURN(AbResult result, RunAbTest(original.ComparisonFactory(), a, b, options));
    model.fault_of_original = result.fault_of_a;
    model.result = std::move(result);
    return OkStatus();
  }

  const Setup& setup_;
  const Subject& subject_;
  const std::string passes_;
  const std::optional<double> seconds_;
  const int64_t start_nanos_ = NowNanos();
  TensorFlowTrial trial_;
};

}  // namespace

StatusOr<TensorFlowTrial> TryInTensorFlow(const Setup& setup, const Subject& subject,
                                          const std::string& passes,
                                          std::optional<double> seconds) {
  return Trial(setup, subject, passes, seconds).Run();
}

}  // namespace grapnel::workflows
