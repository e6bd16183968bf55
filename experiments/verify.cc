#include "experiments/verify.h"

#include <algorithm>

#include "engine/callable.h"
#include "engine/compile.h"
#include "experiments/ab.h"
#include "experiments/input_variants.h"
#include "experiments/precision.h"
#include "experiments/reference.h"
#include "experiments/request_comparison.h"
#include "experiments/request_sample.h"
#include "optimizers/passes/narrow_layers.h"

namespace grapnel {
namespace {

// The first is the cluster's own work. The others are rewritten here, and run with no passes.
constexpr RewrittenGraph kGraphs[] = {
    {"run", "the graph that grapnel runs", Target::kNative, true, true},
    {"written", "the graph that `optimize` writes", Target::kPortable, false, false},
    {"written_frozen", "the graph that `optimize` writes with `freeze`", Target::kPortable, false,
     true},
    {"open_shapes", "the plan for open shapes", Target::kNative, false, true},
    {"open_variables", "the plan for changing variables", Target::kNative, true, false},
    {"open_shapes_and_variables", "the plan for open shapes and changing variables",
     Target::kNative, false, false}};

// Is held to the error that its pass may make, once the others are right in float32.
constexpr RewrittenGraph kNarrowGraph = {"narrow", "the graph that grapnel runs with `precision`",
                                         Target::kNative, true, true};

// A GraphDef holds at most 2 GB, nodes and all.
constexpr int64_t kMostFrozenBytes = int64_t{1800} << 20;

// A larger reference is run again for each graph, since those of all trials may not fit in memory.
constexpr int64_t kMaxKeptBytes = int64_t{32} << 20;

// For the requests: on the graph whose accuracy is given, and on each of the others.
constexpr double kAccuracySeconds = 40;
constexpr double kRequestSeconds = 10;

int64_t BytesOf(const Recording& recording) {
  int64_t bytes = 0;
  const auto add = [&](const std::vector<Tensor>& values) {
    for (const Tensor& value : values) bytes += value.byte_size();
  };
  std::ranges::for_each(recording.outputs, add);
  for (const auto& [name, values] : recording.variables) add(values);
  return bytes;
}

struct Trial {
  const InputVariant* variant = nullptr;
  Feeds feeds;
  std::optional<Reference> reference;
};

struct Candidate {
  const OptimizeReport& report() const { return own_report ? *own_report : recorder.report(); }

  Recorder recorder;
  std::optional<OptimizeReport> own_report;  // Where it was rewritten here.
};

class Verifier {
 public:
  Verifier(const ClusterFactory& factory, GrapplerItem item, const PassSettings& passes,
           const VerifyOptions& options)
      : factory_(factory), item_(std::move(item)), passes_(passes), options_(options) {
    SeedRandomOps(item_.module);
  }

  StatusOr<VerifyResult> Run() && {
    GN_RETURN_IF_ERROR(LearnContext());
    GN_ASSIGN_OR_RETURN(
        plain_, Recorder::Create(options_.reference ? options_.reference : factory_, item_));
    for (const InputVariant& variant : InputVariants()) {
      if (passes_.fast_math && variant.kind == InputVariant::Kind::kNotFinite) continue;
      GN_ASSIGN_OR_RETURN(std::optional<Feeds> feeds, variant.Apply(item_, NamesOf(item_.feeds)));
      if (feeds) trials_.push_back({&variant, *std::move(feeds)});
    }
    for (const RewrittenGraph& graph : kGraphs) {
      if (!result_.culprit && IsDistinct(graph)) GN_RETURN_IF_ERROR(Check(graph));
    }
    if (item_.requests) result_.trials.insert(result_.trials.begin(), on_requests_);
    if (on_requests_.outputs.differs() && !result_.culprit) BlameGraphOfAccuracy();
    for (const InputTrial& trial : result_.trials) result_.outputs.Merge(trial.outputs);
    return std::move(result_);
  }

 private:
  void Show(const std::string& activity) const {
    if (options_.progress) options_.progress(activity);
  }

  bool IsClustersOwn(const RewrittenGraph& graph) const {
    if (options_.graphs == VerifyOptions::Graphs::kWrittenAndLoaded)
      return graph.target == Target::kPortable && !graph.freezes;
    return options_.graphs == VerifyOptions::Graphs::kAll && graph.target == Target::kNative &&
           graph.fixes_shapes && graph.freezes;
  }

  // The devices, and the values that freezing would use.
  Status LearnContext() {
    if (options_.graphs == VerifyOptions::Graphs::kWrittenAndLoaded) return OkStatus();
    GN_ASSIGN_OR_RETURN(const StepState state, FindStepState(item_));
    GrapplerItem item = item_;
    GN_ASSIGN_OR_RETURN(const VariableReader reader,
                        VariableReader::Create(state.read_only, item.module.graph));
    GN_ASSIGN_OR_RETURN(const auto cluster, StartCluster(factory_, item, PassSettings()));
    if (cluster->GetDevices().size() > 1) devices_ = cluster->GetDeviceNames();
    const auto values = reader.Read(*cluster);
    if (absl::IsUnimplemented(values.status())) return OkStatus();
    GN_RETURN_IF_ERROR(values.status());
    for (const auto& [name, value] : *values) {
      if (value.valid()) frozen_values_[state.read_only.at(name).name] = value;
    }
    return OkStatus();
  }

  // Whether the graph may be another than those before it.
  bool IsDistinct(const RewrittenGraph& graph) const {
    if (IsClustersOwn(graph)) return true;
    if (options_.graphs == VerifyOptions::Graphs::kWrittenAndLoaded) return false;
    if (options_.graphs == VerifyOptions::Graphs::kWritten) {
      int64_t bytes = 0;
      for (const auto& [name, value] : frozen_values_) bytes += value.byte_size();
      if (graph.target != Target::kPortable || (graph.freezes && bytes > kMostFrozenBytes))
        return false;
    }
    const bool has_variables = !frozen_values_.empty();
    if (graph.target == Target::kPortable) {
      return has_variables || !graph.freezes || !options_.control_flow_tensors.empty();
    }
    return Specializes(passes_) && (has_variables || graph.freezes);
  }

  StatusOr<Candidate> Rewrite(const RewrittenGraph& graph, const PassSettings& passes) const {
    if (IsClustersOwn(graph)) {
      GN_ASSIGN_OR_RETURN(Recorder recorder, Recorder::Create(factory_, item_, passes));
      return Candidate{std::move(recorder)};
    }
    GrapplerItem item = item_;
    // A plan and a frozen GraphDef serve this step alone, which lets more rules apply.
    if (graph.target == Target::kNative || graph.freezes) {
      item.keep.clear();
      item.keep_feedable.clear();
    }
    CompileOptions options{.target = Target(graph.target, devices_),
                           .passes = passes,
                           .fix_feed_shapes = graph.fixes_shapes};
    if (graph.freezes) {
      options.variable_values = frozen_values_;
    } else if (options.target.may_be_differentiated()) {
      options.control_flow_tensors = options_.control_flow_tensors;
    }
    GN_ASSIGN_OR_RETURN(OptimizeReport report, Compile(item, options));
    GN_ASSIGN_OR_RETURN(Recorder recorder, Recorder::Create(factory_, std::move(item)));
    return Candidate{std::move(recorder), std::move(report)};
  }

  Status Check(const RewrittenGraph& graph) {
    result_.graphs.push_back(graph);
    GN_ASSIGN_OR_RETURN(Candidate candidate, Rewrite(graph, passes_));
    if (item_.requests) GN_RETURN_IF_ERROR(CheckOnRequests(graph, candidate));
    for (size_t i = 0; i < trials_.size() && !result_.culprit; ++i) {
      Trial& trial = trials_[i];
      if (i == result_.trials.size()) result_.trials.push_back({trial.variant->name});
      InputTrial& outcome = result_.trials[i];
      const bool fits = trial.variant->kind != InputVariant::Kind::kResized ||
                        !graph.fixes_shapes || IsClustersOwn(graph);
      if (outcome.skipped || !fits) continue;
      Show(Str("trying ", graph.description, " on inputs ", outcome.inputs));
      if (!trial.reference) {
        GN_ASSIGN_OR_RETURN(trial.reference,
                            Reference::Record(*plain_, trial.feeds, plain_->steps_needed()));
      }
      if (i == 0) GN_RETURN_IF_ERROR(trial.reference->status());
      outcome.skipped = !trial.reference->status().ok();
      if (outcome.skipped) continue;

      GN_ASSIGN_OR_RETURN(const Comparison outputs, Judge(candidate, trial));
      outcome.outputs.Merge(outputs);
      if (outputs.differs()) {
        result_.trials.resize(i + 1);
        return Bisect(graph, trial, candidate.report());
      }
      if (BytesOf(trial.reference->recording()) > kMaxKeptBytes) trial.reference.reset();
    }
    return OkStatus();
  }

  Status CheckOnRequests(const RewrittenGraph& graph, Candidate& candidate) {
    const bool is_first = !result_.accuracy_of;
    const RequestComparisonOptions options{
        options_.tolerance, is_first ? kAccuracySeconds : kRequestSeconds,
        [&](const std::string& activity) { Show(Str(graph.description, ", ", activity)); },
        graph.fixes_shapes && !IsClustersOwn(graph)};
    GN_ASSIGN_OR_RETURN(const RequestComparison found,
                        CompareOnRequests({*plain_, item_}, {candidate.recorder, item_}, options));
    Comparison& outputs = on_requests_.outputs;
    if (is_first || (found.first_wrong && !outputs.differs())) {
      outputs.accuracy.reset();
      result_.accuracy_of = graph;
    }
    outputs.Merge(found.outputs);
    if (!found.first_wrong) return OkStatus();

    Trial trial;
    GN_ASSIGN_OR_RETURN(trial.feeds, FeedsOfRequest(item_, *found.first_wrong));
    GN_ASSIGN_OR_RETURN(trial.reference,
                        Reference::Record(*plain_, trial.feeds, plain_->steps_needed()));
    GN_ASSIGN_OR_RETURN(Candidate fresh, Rewrite(graph, passes_));
    GN_ASSIGN_OR_RETURN(const Comparison again, Judge(fresh, trial));
    // Otherwise the cluster had gone on to another plan, which is among the later graphs.
    return again.differs() ? Bisect(graph, trial, fresh.report()) : OkStatus();
  }

  // For a difference that no graph shows when it starts afresh.
  void BlameGraphOfAccuracy() {
    while (result_.graphs.back().name != result_.accuracy_of->name) result_.graphs.pop_back();
    result_.culprit.emplace();
  }

  StatusOr<Comparison> Judge(Candidate& candidate, Trial& trial) const {
    return trial.reference->Judge(candidate.recorder, trial.feeds, options_.tolerance);
  }

  Status Bisect(const RewrittenGraph& graph, Trial& trial, OptimizeReport wrong) {
    GN_ASSIGN_OR_RETURN(const Comparison again, trial.reference->Repeat(options_.tolerance));
    if (again.differs()) {
      return FailedPrecondition("two runs of the plain graph differ, so nothing can be verified: ",
                                again.difference);
    }
    PassSettings passes = passes_;
    for (int64_t good = 0, bad = wrong.rewrites; bad - good > 1;) {
      Show(Str("bisecting ", bad - good, " rewrites"));
      passes.max_rewrites = good + (bad - good) / 2;
      GN_ASSIGN_OR_RETURN(Candidate candidate, Rewrite(graph, passes));
      GN_ASSIGN_OR_RETURN(const Comparison outputs, Judge(candidate, trial));
      (outputs.differs() ? bad : good) = passes.max_rewrites;
      if (outputs.differs()) wrong = candidate.report();
    }
    result_.culprit = wrong.last_rewrite;
    return OkStatus();
  }

  const ClusterFactory& factory_;
  GrapplerItem item_;
  const PassSettings& passes_;
  const VerifyOptions& options_;
  std::vector<std::string> devices_;
  std::map<std::string, Tensor> frozen_values_;
  std::optional<Recorder> plain_;
  std::vector<Trial> trials_;
  InputTrial on_requests_{"the requests"};
  VerifyResult result_;
};

}  // namespace

StatusOr<VerifyResult> VerifyPasses(const ClusterFactory& factory, const GrapplerItem& item,
                                    const PassSettings& passes, const VerifyOptions& options) {
  const PassSettings in_float32 = InFloat32(passes);
  GN_ASSIGN_OR_RETURN(VerifyResult result, Verifier(factory, item, in_float32, options).Run());
  const char* pass = NarrowPassOf(passes);
  if (!pass || result.culprit) return result;
  GN_ASSIGN_OR_RETURN(const Comparison outputs,
                      CompareResults(factory, {item, in_float32}, {item, passes}, options.tolerance,
                                     kAccuracySeconds, options.progress));
  result.accuracy_of = result.graphs.emplace_back(kNarrowGraph);
  result.trials.push_back(
      {Str(item.requests ? "the requests" : "as given", ", in ", pass), false, outputs});
  result.outputs.accuracy.reset();
  result.outputs.Merge(outputs);
  if (outputs.differs()) result.culprit = {.pass = pass};
  return result;
}

}  // namespace grapnel
