#include "clusters/session_cluster.h"

#include <algorithm>
#include <optional>

#include "base/clock.h"
#include "base/deadline.h"
#include "base/readable_files.h"
#include "session/session.h"

namespace grapnel {

struct SessionCluster::Loaded {
  Loaded(const Module& graph, ClusterSettings cluster_settings, std::unique_ptr<Session> opened)
      : settings(std::move(cluster_settings)),
        session(std::move(opened)),
        is_remote(session->module() == nullptr),
        readable_files(graph.readable_files),
        side_work(*session) {
    if (is_remote) fingerprint = Fingerprint(graph);
  }

  // Hashing reads every weight, so a cluster that only ever sees one graph is spared it.
  bool Holds(const Module& graph) {
    const auto& given = graph.readable_files;
    if (readable_files && given ? *readable_files != *given : readable_files != given) return false;
    if (!fingerprint) fingerprint = Fingerprint(*session->module());
    return fingerprint == Fingerprint(graph);
  }

  const ClusterSettings settings;
  const std::unique_ptr<Session> session;
  const bool is_remote;
  const std::shared_ptr<const ReadableFiles> readable_files;
  std::optional<uint64_t> fingerprint;
  std::vector<std::string> feed_names;
  std::vector<Tensor> feeds;
  std::vector<std::string> fetches;
  std::unique_ptr<SessionCallable> step;
  bool is_warm = false;
  SideWork side_work;  // Last, so that its threads end before what they use.
};

SessionCluster::SessionCluster(double timeout_seconds) : Cluster(timeout_seconds) {}

SessionCluster::~SessionCluster() = default;

Session* SessionCluster::session() const { return loaded_ ? loaded_->session.get() : nullptr; }

void SessionCluster::Unload() { loaded_.reset(); }

Status SessionCluster::Initialize(const GrapplerItem& item) {
  if (setup_.Update(item)) Unload();
  return OkStatus();
}

StatusOr<std::unique_ptr<SessionCluster::Loaded>> SessionCluster::Load(const Module& graph) const {
  ItemSetup setup = setup_;
  GN_ASSIGN_OR_RETURN(std::unique_ptr<Session> session, OpenSession(graph, setup.init));
  auto loaded = std::make_unique<Loaded>(graph, settings(), std::move(session));
  GN_RETURN_IF_ERROR(loaded->side_work.Start(setup, timeout_seconds(), DetailedStatsEnabled()));
  return loaded;
}

Status SessionCluster::Prepare(const Module& graph, const Feeds& feeds,
                               const std::vector<std::string>& fetches) {
  if (devices_.empty()) return FailedPrecondition("the cluster is not provisioned");
  GN_RETURN_IF_ERROR(Passes().status());
  if (!loaded_ || loaded_->settings != settings() || !loaded_->Holds(graph)) {
    Unload();  // First, since what it holds may be needed.
    peak_memory_.clear();
    GN_ASSIGN_OR_RETURN(loaded_, Load(graph));
  }
  if (const Status status = PrepareStep(feeds, fetches); !status.ok()) return HandleFailure(status);
  for (int i = 0; !loaded_->is_warm && i < NumWarmupSteps(); ++i)
    GN_RETURN_IF_ERROR(RunStep(nullptr).status());
  loaded_->is_warm = true;
  return OkStatus();
}

Status SessionCluster::PrepareStep(const Feeds& feeds, const std::vector<std::string>& fetches) {
  Loaded& loaded = *loaded_;
  loaded.feeds = ValuesOf(feeds);
  if (!loaded.step || loaded.feed_names != NamesOf(feeds) || loaded.fetches != fetches) {
    loaded.feed_names = NamesOf(feeds);
    loaded.fetches = fetches;
    // A target enforces the timeout too, and a queue runner that fails closes the session.
    const bool needs_limits = loaded.is_remote || !setup_.queue_runners.empty();
    loaded.step =
        loaded.session->MakeCallable(loaded.feed_names, fetches, /*optimize=*/true,
                                     needs_limits ? StepLimits::kSession : StepLimits::kNone);
  }
  const ThreadDeadline deadline(timeout_seconds());
  GN_RETURN_IF_ERROR(loaded.step->Prepare(loaded.feeds));
  optimize_report_ = loaded.step->report();
  return OkStatus();
}

Status SessionCluster::Refeed(const Module& graph, const Feeds& feeds,
                              const std::vector<std::string>& fetches) {
  if (!loaded_) return Prepare(graph, feeds, fetches);
  const Status status = PrepareStep(feeds, fetches);
  return status.ok() ? status : HandleFailure(status);
}

StatusOr<StepFunction> SessionCluster::ShareStep(int) {
  if (!loaded_ || !loaded_->step) return FailedPrecondition("no step is prepared");
  return StepFunction([step = loaded_->step.get()](absl::Span<const Tensor> feeds,
                                                   std::vector<Tensor>& outputs,
                                                   const Cancellation& cancellation) {
    return step->Run(feeds, outputs, cancellation);
  });
}

StatusOr<StepResult> SessionCluster::Step(proto::RunMetadata* metadata) {
  return metadata ? TraceStepInto(*metadata) : RunStep(nullptr);
}

StatusOr<StepResult> SessionCluster::TraceStep(RunProfile& profile) {
  profile = {};
  if (!DetailedStatsEnabled()) return RunStep(nullptr);
  GN_ASSIGN_OR_RETURN(StepResult result, RunStep(&profile));
  loaded_->side_work.MergeCostsInto(profile.cost_graph);
  for (const auto& [device, bytes] : profile.peak_bytes)
    peak_memory_[device] = std::max(peak_memory_[device], bytes);
  return result;
}

StatusOr<StepResult> SessionCluster::RunStep(RunProfile* profile) {
  if (!loaded_ || !loaded_->step) return FailedPrecondition("no step is prepared");
  SessionCallable& step = *loaded_->step;
  const Deadline deadline(timeout_seconds());
  StepResult result;
  if (profile) {
    const StatusOr<double> micros =
        step.Profile(loaded_->feeds, result.outputs, deadline.cancellation(), *profile);
    if (!micros.ok()) return HandleFailure(micros.status());
    result.micros = *micros;
    return result;
  }
  const int64_t start = NowNanos();
  const Status status = step.Run(loaded_->feeds, result.outputs, deadline.cancellation());
  result.micros = SecondsSince(start) * 1e6;
  if (!status.ok()) return HandleFailure(status);
  return result;
}

Status SessionCluster::HandleFailure(const Status& error) {
  const Status runners = loaded_->side_work.status();
  const bool is_lost = loaded_->is_remote && (absl::IsUnavailable(error) || absl::IsAborted(error));
  if (is_lost || !runners.ok()) Unload();
  return runners.ok() ? error : runners;
}

StatusOr<std::vector<Tensor>> SessionCluster::Fetch(const std::vector<std::string>& tensors) {
  if (!loaded_) return FailedPrecondition("no step is prepared");
  std::vector<Tensor> values;
  const Status status = loaded_->session->MakeCallable({}, tensors, /*optimize=*/false)
                            ->Run({}, values, Cancellation());
  if (!status.ok()) return HandleFailure(status);
  return values;
}

Status SessionCluster::Shutdown() {
  Unload();
  devices_.clear();
  return OkStatus();
}

}  // namespace grapnel
