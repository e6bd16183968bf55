#include "workflows/compare.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "optimizers/passes/narrow_layers.h"
#include "workflows/precision.h"
#include "workflows/step_costs.h"
#include "workflows/written_model.h"

namespace grapnel::workflows {
namespace {

Status RequirePredictable(const Setup& setup, const ModelSource& model, const Variant& side) {
  StepCosts counts;
  GN_ASSIGN_OR_RETURN(const std::string uncounted, CountWork(setup, side.item, counts));
  return RequireKnownWork(setup, model, uncounted, Metric::kTime);
}

StatusOr<StepCosts> TimesOf(const Setup& setup, const Variant& side) {
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<Cluster> cluster, setup.NewCluster());
  cluster->SetPasses(side.passes);
  StepCosts costs;
  GN_RETURN_IF_ERROR(TimeStep(setup, *cluster, side.item, costs).status());
  return costs;
}

void LayOver(const TensorFlowOptions& over, TensorFlowOptions& options) {
  if (!over.python.empty()) options.python = over.python;
  if (over.loader) options.loader = over.loader;
  if (over.onednn) options.onednn = over.onednn;
  if (over.xla) options.xla = over.xla;
  if (over.grappler) options.grappler = over.grappler;
  if (!over.op_libraries.empty()) options.op_libraries = over.op_libraries;
}

Setup SideOf(Setup setup, const SideSettings& own, const SideSettings& other,
             const ModelSource& model) {
  Scenario& scenario = setup.scenario();
  ClusterOptions& cluster = scenario.cluster;
  const bool other_is_in_tensorflow =
      other.runtime.value_or(cluster.runtime) == Runtime::kTensorFlow;
  scenario.model = model;
  cluster.runtime = own.runtime.value_or(cluster.runtime);
  // TensorFlow's settings are then meant for the other side.
  if (!setup.is_in_tensorflow() && other_is_in_tensorflow)
    cluster.tensorflow = {cluster.tensorflow.python};
  LayOver(own.tensorflow, cluster.tensorflow);
  if (own.threads > 0) scenario.runtime.threads = own.threads;
  if (own.inter_op_threads > 0) scenario.runtime.inter_op_threads = own.inter_op_threads;
  return setup;
}

StatusOr<SlowdownCheck> CheckSlowdown(const Setup& setup, const Setup& b_setup,
                                      const AbTestRequest& request, const Variant& a,
                                      const Variant& b, const Interval& speedup) {
  if (setup.is_simulated()) {
    const ModelSource& model = request.scenario.model;
    GN_RETURN_IF_ERROR(RequirePredictable(setup, model, a));
    GN_RETURN_IF_ERROR(RequirePredictable(b_setup, request.other.value_or(model), b));
  }
  SlowdownCheck check{.allowed_percent = *request.max_slowdown};
  // A prediction has no noise for an interval to cover.
  const double best_speedup = setup.is_simulated() ? speedup.estimate : speedup.high;
  if (best_speedup * (1 + check.allowed_percent / 100) < 1) {
    GN_ASSIGN_OR_RETURN(const StepCosts before, TimesOf(setup, a));
    GN_ASSIGN_OR_RETURN(const StepCosts now, TimesOf(b_setup, b));
    check.culprits = FindCulprits(Metric::kTime, &before, now);
  }
  return check;
}

// B's model, on the requests that A takes. They are matched by B's own names for its inputs or,
// as for a GraphDef that was written from a SavedModel, by the names of A's tensors.
StatusOr<Subject> LoadOnSameRequests(const Subject& a, Setup b_setup) {
  b_setup.scenario().step.data = a.origin.path.empty() ? kNoData : a.origin.path;
  StatusOr<Subject> own = b_setup.Load();
  if (a.origin.path.empty() || (own.ok() && own->origin.feeds.size() == a.origin.feeds.size()))
    return own;
  StatusOr<Subject> shared = LoadWithStepOf(a, WithStepOf(a, b_setup.scenario().model, b_setup));
  if (shared.ok()) return shared;
  GN_RETURN_IF_ERROR(own.status());
  return InvalidArgument(a.origin.path, ": the requests give ", a.origin.feeds.size(),
                         " inputs of one model, and ", own->origin.feeds.size(), " of the other");
}

// Warm-up requests that only A takes give way to generated inputs.
Status LoadBoth(Setup a_setup, const Setup& b_setup, Subject& a, std::optional<Subject>& b) {
  StatusOr<Subject> loaded = LoadOnSameRequests(a, b_setup);
  if (!loaded.ok() && !a.origin.path.empty() && a_setup.scenario().step.data.empty()) {
    a_setup.scenario().step.data = kNoData;
    GN_ASSIGN_OR_RETURN(a, a_setup.Load());
    a.built.assumptions.push_back(
        Str("A's warm-up requests are not used: ", loaded.status().message(), "."));
    loaded = LoadOnSameRequests(a, b_setup);
  }
  GN_ASSIGN_OR_RETURN(b, std::move(loaded));
  return OkStatus();
}

// Memory is the other thing that fewer bits are for.
Status AddMemory(const Setup& setup, const Variant& variant, AbSide& side, Assumptions& notes) {
  Setup brief = setup;
  brief.scenario().timing = {.warmup = 1, .steps = 1};
  brief.scenario().passes = {.exact = variant.passes};
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<Cluster> cluster, brief.NewCluster());
  GN_ASSIGN_OR_RETURN(const Measurement measurement, brief.MeasureStep(*cluster, variant.item));
  side.peak_memory_bytes = measurement.peak_memory_bytes;
  NotePrecision(*cluster, notes);
  return OkStatus();
}

void LabelOutputs(const BuiltItem& built, Comparison& outputs) {
  std::vector<std::pair<std::string, std::string>> labels;
  for (size_t i = 0; i < built.item.fetches.size(); ++i) {
    labels.emplace_back(Str("output '", built.item.fetches[i], "'"),
                        Str("output '", built.fetch_labels[i], "'"));
  }
  outputs.difference = absl::StrReplaceAll(outputs.difference, labels);
  if (!outputs.accuracy) return;
  for (OutputAccuracy& output : outputs.accuracy->outputs)
    output.name = built.fetch_labels[output.fetch];
}

}  // namespace

bool AbTestResult::passed() const {
  const auto differs = [](const PassPrice& price) {
    return price.result && price.result->outputs.differs();
  };
  return (is_simulated || test.outputs.match()) && !(slowdown && slowdown->culprits) &&
         !(prices && std::ranges::any_of(*prices, differs));
}

StatusOr<AbTestResult> AbTest(const AbTestRequest& request) {
  GN_REQUIRE(!request.other || !request.scenario.passes.max_error,
             "`max_error` excludes a second model");
  GN_ASSIGN_OR_RETURN(const Setup setup, Setup::Create(request.scenario));
  const Scenario& scenario = setup.scenario();
  GN_REQUIRE(!request.each || scenario.cluster.target.empty(),
             "`each` runs in this process, not on ", scenario.cluster.target);
  const bool settings_differ = request.a_with != request.b_with;
  GN_REQUIRE(!settings_differ || (!request.each && !scenario.cluster_factory),
             "`a_with` and `b_with` exclude `each`, and a cluster factory");
  Setup a_setup = SideOf(setup, request.a_with, request.b_with, scenario.model);
  PassOptions& a_options = a_setup.scenario().passes;
  const bool compares_precision =
      std::exchange(a_options.precision, Precision::kFloat32) != Precision::kFloat32;
  a_options.max_error.reset();
  a_options.float_layers.reset();
  const Setup b_setup =
      SideOf(setup, request.b_with, request.a_with, request.other.value_or(scenario.model));
  const bool compares_passes = !request.other && !settings_differ && !compares_precision;
  const auto usual_spec = [&](const Setup& side) -> std::optional<std::string> {
    const bool is_as_given = side.is_in_tensorflow() && side.scenario().passes == PassOptions();
    return is_as_given && !compares_passes ? "none" : scenario.passes.spec;
  };
  const std::optional<std::string> usual_a = compares_passes ? "none" : usual_spec(a_setup);
  const std::optional<std::string> a_spec = request.a ? request.a : usual_a;
  const std::optional<std::string> b_spec = request.b ? request.b : usual_spec(b_setup);
  GN_ASSIGN_OR_RETURN(const PassSettings a_passes, a_setup.Passes(a_spec));
  GN_ASSIGN_OR_RETURN(const PassSettings b_passes, b_setup.Passes(b_spec));
  GN_ASSIGN_OR_RETURN(Subject first, a_setup.Load());
  std::optional<Subject> second;
  if (request.other) GN_RETURN_IF_ERROR(LoadBoth(a_setup, b_setup, first, second));
  const BuiltItem& b_built = (second ? *second : first).built;
  const Variant a{first.built.item, a_passes, first.built.generated_feeds};
  const Variant b{b_built.item, b_passes, b_built.generated_feeds, b_setup.ComparisonFactory()};

  AbTestResult result{.assumptions = first.built.assumptions,
                      .is_simulated = setup.is_simulated(),
                      .a = {scenario.model.Name(), a_spec.value_or(a_passes.ToString())},
                      .b = {request.other.value_or(scenario.model).Name(),
                            compares_precision || !b_spec ? b_passes.ToString() : *b_spec}};
  AbOptions options = (a_setup.is_in_tensorflow() ? a_setup : b_setup)
                          .AbOptionsWith(request.tolerance, request.budget);
  // A test of Grappler's own settings is to show what they change.
  const bool varies_grappler =
      request.a_with.tensorflow.grappler != request.b_with.tensorflow.grappler;
  options.reference = varies_grappler ? ClusterFactory() : a_setup.ReferenceFactory();
  // A side that cannot start is an error, and not a difference in results.
  GN_RETURN_IF_ERROR(a_setup.DescribeRuntime().status());
  if (settings_differ) GN_RETURN_IF_ERROR(b_setup.NewCluster().status());
  if (NarrowPassOf(a_passes) || NarrowPassOf(b_passes)) {
    GN_RETURN_IF_ERROR(AddMemory(a_setup, a, result.a, result.assumptions));
    GN_RETURN_IF_ERROR(AddMemory(b_setup, b, result.b, result.assumptions));
  }
  GN_ASSIGN_OR_RETURN(result.test, RunAbTest(a_setup.ComparisonFactory(), a, b, options));
  LabelOutputs(first.built, result.test.outputs);
  if (request.max_slowdown) {
    GN_ASSIGN_OR_RETURN(result.slowdown,
                        CheckSlowdown(a_setup, b_setup, request, a, b, result.test.speedup));
  }
  if (request.each) {
    GN_ASSIGN_OR_RETURN(result.prices, PriceEachPass(setup.ComparisonFactory(), b, options));
  }
  return result;
}

StatusOr<VerifyResult> Verify(const VerifyRequest& request) {
  GN_ASSIGN_OR_RETURN(const Setup setup, Setup::Create(request.scenario));
  GN_ASSIGN_OR_RETURN(const PassSettings passes, setup.Passes());
  GN_ASSIGN_OR_RETURN(const Subject subject, setup.Load());
  VerifyOptions options{request.tolerance, setup.scenario().progress,
                        subject.model.control_flow_tensors};
  if (setup.is_in_tensorflow()) {
    options.graphs = setup.scenario().cluster.tensorflow.loader == TensorFlowLoader::kSavedModelLoad
                         ? VerifyOptions::Graphs::kWrittenAndLoaded
                         : VerifyOptions::Graphs::kWritten;
  }
  // A server may be TensorFlow's, which has none of grapnel's own ops.
  if (!setup.scenario().cluster.target.empty()) options.graphs = VerifyOptions::Graphs::kWritten;
  options.reference = setup.ReferenceFactory();
  VerifyResult result{.assumptions = subject.built.assumptions};
  GN_ASSIGN_OR_RETURN(result.runtime, setup.DescribeRuntime());
  GN_ASSIGN_OR_RETURN(result.verification,
                      VerifyPasses(setup.ComparisonFactory(), subject.built.item, passes, options));
  LabelOutputs(subject.built, result.verification.outputs);
  return result;
}

}  // namespace grapnel::workflows
