#include "experiments/tune.h"

#include "formats/messages.h"
#include "optimizers/config.h"
#include "workflows/compare.h"
#include "workflows/overwrites.h"
#include "workflows/precision.h"
#include "workflows/setup.h"

namespace grapnel::workflows {
namespace {

// Of the budget, for the winner against the model as given.
constexpr double kLastTestShare = 0.125;

Status WriteConfig(const Setup& setup, const PassSettings& best, const std::string& output) {
  proto::ConfigProto config = setup.config();
  *config.mutable_graph_options()->mutable_rewrite_options() = ToRewriterConfig(best);
  return WriteMessage(output, config,
                      output.ends_with(".pb") ? Encoding::kBinary : Encoding::kText);
}

StatusOr<OptimizeResult> WriteModel(const Setup& setup, const TuneRequest& request,
                                    const TuneResult& result) {
  Scenario scenario = setup.scenario();
  scenario.passes = {.exact = result.search.best};
  scenario.cluster.tensorflow.loader = request.scenario.cluster.tensorflow.loader;
  return Optimize({.scenario = std::move(scenario),
                   .output = request.output,
                   .transforms = {.freeze = result.freezes},
                   .verify = true,
                   .tolerance = request.tolerance});
}

StatusOr<Setup> SetupOf(const TuneRequest& request) {
  GN_ASSIGN_OR_RETURN(Setup setup, Setup::Create(request.scenario));
  GN_RETURN_IF_ERROR(RequireFloat32(setup, "`tune`, which keeps the results as they are"));
  if (!request.freeze) return setup;
  Scenario& scenario = setup.scenario();
  std::optional<TensorFlowLoader>& loader = scenario.cluster.tensorflow.loader;
  // Only that loader's cluster runs files, which is what freezing makes.
  GN_REQUIRE(
      setup.is_in_tensorflow() && !scenario.cluster_factory && loader != TensorFlowLoader::kSession,
      "`freeze` needs `runtime=tensorflow`, and is timed under tf.saved_model.load");
  loader = TensorFlowLoader::kSavedModelLoad;
  scenario.passes.freezes_files = true;
  return setup;
}

}  // namespace

bool TuneResult::passed() const { return !written || written->passed(); }

StatusOr<TuneResult> Tune(const TuneRequest& request) {
  GN_ASSIGN_OR_RETURN(const Setup setup, SetupOf(request));
  GN_RETURN_IF_ERROR(InputFiles(request.scenario).CheckSparedBy({request.output}));
  GN_ASSIGN_OR_RETURN(const PassSettings passes, setup.Passes());
  GN_ASSIGN_OR_RETURN(const Subject subject, setup.Load());
  Variant start{subject.built.item, passes, subject.built.generated_feeds};
  TuneResult result{.assumptions = subject.built.assumptions, .freezes = request.freeze};
  GN_ASSIGN_OR_RETURN(result.runtime, setup.DescribeRuntime());
  AbOptions options = setup.AbOptionsWith(request.tolerance, request.budget);
  GN_ASSIGN_OR_RETURN(result.search, grapnel::Tune(setup.ComparisonFactory(), start, options));
  PassSettings& best = result.search.best;
  if (!setup.is_in_tensorflow()) {
    if (!request.output.empty()) GN_RETURN_IF_ERROR(WriteConfig(setup, best, request.output));
    return result;
  }

  options.budget_seconds *= kLastTestShare;
  const Variant given{start.item, PassSettings(), start.generated_feeds};
  start.passes = best;
  GN_ASSIGN_OR_RETURN(result.gain, RunAbTest(setup.ComparisonFactory(), given, start, options));
  // A slower model that is right beats one that Grappler spoils.
  if (result.gain->verdict == Verdict::kSlower && result.gain->fault_of_a.empty()) {
    GN_RETURN_IF_ERROR(best.Select("none"));
  }
  result.freezes &= !best.passes.empty();
  if (!request.output.empty()) {
    GN_ASSIGN_OR_RETURN(result.written, WriteModel(setup, request, result));
  }
  return result;
}

}  // namespace grapnel::workflows
