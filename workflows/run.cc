#include "workflows/run.h"

#include <algorithm>
#include <set>

#include "clusters/remote_cluster.h"
#include "clusters/tensorflow/saved_model_cluster.h"
#include "costs/cost_graph_file.h"
#include "costs/timeline.h"
#include "grappler/request_set.h"
#include "workflows/display/format.h"
#include "workflows/overwrites.h"
#include "workflows/run_outputs.h"
#include "workflows/setup.h"
#include "workflows/source_of_step.h"

namespace grapnel::workflows {
namespace {

// What was assumed may be why a node refuses its inputs, and then an option is the cure.
Status WithAssumptions(const Status& status, const BuiltItem& built) {
  const bool is_refusal = absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status);
  if (!is_refusal || built.assumptions.empty()) return status;
  return ErrorInLines(status.code(),
                      Lines(MessageOf(status), "\n", FormatAssumptions(built.assumptions),
                            "If the model needs something else, say so with `inputs=...`, "
                            "`shapes=...`, `fetches=...` or `init=...`."));
}

StatusOr<StepResult> RunOnce(const Setup& setup, Cluster& cluster, const GrapplerItem& item) {
  GN_RETURN_IF_ERROR(setup.WarmUpExisting(item, /*usual_steps=*/0));
  GN_RETURN_IF_ERROR(cluster.Initialize(item));
  GN_RETURN_IF_ERROR(cluster.Prepare(item.module, item.feeds, item.fetches));
  return cluster.Step(nullptr);
}

std::vector<RunOutput> OutputsOf(const StepResult& step, const BuiltItem& built) {
  std::vector<RunOutput> outputs;
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    if (step.outputs[i].valid()) outputs.push_back({built.fetch_labels[i], step.outputs[i]});
  }
  return outputs;
}

Status AddFilesOf(const RequestSet& requests, int64_t index, std::vector<RunOutput> outputs,
                  RunOutputFiles& files, RunResult& result) {
  if (result.out.empty() || requests.size() == 1) return OkStatus();
  GN_RETURN_IF_ERROR(files.AddWithin(Str(index + 1), outputs));
  result.written.push_back({requests.Name(index), std::move(outputs)});
  return OkStatus();
}

// After the first, whose outputs the result has. One request at a time is in memory.
Status RunOtherRequests(const Setup& setup, Cluster& cluster, const BuiltItem& built,
                        RunOutputFiles& files, RunResult& result) {
  const GrapplerItem& item = built.item;
  const RequestSet& requests = *item.requests;
  GN_RETURN_IF_ERROR(AddFilesOf(requests, 0, result.outputs, files, result));
  std::set<std::string> shapes = {ShapesKey(item.feeds)};
  for (int64_t index = 1; index < requests.size(); ++index) {
    setup.scenario().progress(Str("request ", index + 1, " of ", requests.size()));
    GN_ASSIGN_OR_RETURN(const Feeds feeds, FeedsOfRequest(item, index));
    shapes.insert(ShapesKey(feeds));
    const Status fed = cluster.Refeed(item.module, feeds, item.fetches);
    const StatusOr<StepResult> step = fed.ok() ? cluster.Step(nullptr) : fed;
    GN_RETURN_IF_ERROR(WithRequestName(step.status(), item, index));
    result.micros += step->micros;
    GN_RETURN_IF_ERROR(AddFilesOf(requests, index, OutputsOf(*step, built), files, result));
  }
  result.requests = {requests.size(), requests.size(), std::ssize(shapes)};
  return OkStatus();
}

}  // namespace

StatusOr<RunResult> Run(const RunRequest& request) {
  GN_ASSIGN_OR_RETURN(const Setup setup, Setup::Create(request.scenario));
  GN_REQUIRE(!setup.is_simulated(), "a simulated machine computes no values");
  const InputFiles inputs(request.scenario);
  GN_RETURN_IF_ERROR(inputs.CheckSparedBy({request.out}));
  GN_ASSIGN_OR_RETURN(const std::shared_ptr<Cluster> cluster, setup.GetCluster());
  GN_ASSIGN_OR_RETURN(const Subject subject, setup.Load());
  if (!request.scenario.existing_cluster) {
    cluster->SetNumWarmupSteps(request.scenario.timing.warmup.value_or(0));
    cluster->DisableDetailedStats(true);
  }
  const StatusOr<StepResult> step = RunOnce(setup, *cluster, subject.built.item);
  GN_RETURN_IF_ERROR(
      WithAssumptions(WithRequestName(step.status(), subject.built.item, 0), subject.built));

  RunResult result{.assumptions = subject.built.assumptions,
                   .micros = step->micros,
                   .outputs = OutputsOf(*step, subject.built),
                   .out = request.out,
                   .runtime = cluster->runtime()};
  NoteWhatRuns(*cluster, result.assumptions);
  RunOutputFiles files(request.out);
  if (subject.built.item.requests)
    GN_RETURN_IF_ERROR(RunOtherRequests(setup, *cluster, subject.built, files, result));
  if (request.out.empty()) return result;
  files.Add(result.outputs);
  GN_RETURN_IF_ERROR(files.Write(inputs));
  return result;
}

Status CostFiles::Write(const Measurement& measurement) const {
  if (!trace.empty()) GN_RETURN_IF_ERROR(WriteTimeline(trace, measurement.profile));
  if (save_costs.empty()) return OkStatus();
  return SaveCostGraph(save_costs, measurement.profile.cost_graph);
}

StatusOr<MeasureResult> Measure(const MeasureRequest& request) {
  GN_ASSIGN_OR_RETURN(const Setup setup, Setup::Create(request.scenario));
  GN_RETURN_IF_ERROR(
      InputFiles(request.scenario).CheckSparedBy({request.files.trace, request.files.save_costs}));
  GN_ASSIGN_OR_RETURN(const std::shared_ptr<Cluster> cluster, setup.GetCluster());
  GN_ASSIGN_OR_RETURN(const Subject subject, setup.Load());
  StatusOr<Measurement> measurement = setup.MeasureStep(*cluster, subject.built.item);
  GN_RETURN_IF_ERROR(WithAssumptions(measurement.status(), subject.built));
  GN_RETURN_IF_ERROR(request.files.Write(*measurement));

  MeasureResult result{.assumptions = subject.built.assumptions,
                       .measurement = *std::move(measurement),
                       .target = setup.scenario().cluster.target};
  NoteWhatRuns(*cluster, result.assumptions);
  if (dynamic_cast<const SavedModelCluster*>(cluster.get())) {
    result.assumptions.emplace_back(
        "The nodes' times and the memory are a session's, since tf.saved_model.load has no trace.");
  }
  if (!dynamic_cast<const RemoteCluster*>(cluster.get())) {
    result.threads = cluster->GetDevices().begin()->second.num_cores();
  }
  result.is_folded = cluster->optimize_report().rewrites > 0 &&
                     std::ranges::all_of(result.measurement.nodes,
                                         [](const NodeCost& node) { return node.op == "Const"; });
  GN_ASSIGN_OR_RETURN(const GrapplerItem traced,
                      TracedItem(subject.built.item, result.measurement));
  result.origins = SourceOfStep(setup, traced).OriginsOf(result.measurement.nodes);
  return result;
}

}  // namespace grapnel::workflows
