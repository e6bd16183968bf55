#include "clusters/remote_cluster.h"

#include <algorithm>

#include "base/clock.h"
#include "clusters/remote_costs.h"
#include "clusters/remote_restore.h"
#include "ops/standard_ops.h"
#include "session/session.h"

namespace grapnel {
namespace {

// TensorFlow sends nothing at the lower levels.
proto::RunOptions Traced(proto::RunOptions options, bool traced) {
  options.set_trace_level(traced ? proto::RunOptions::FULL_TRACE : proto::RunOptions::NO_TRACE);
  return options;
}

SideOp MakeSideOp(Session& session, const InitStep& step) {
  return [&session, step](const Cancellation& cancellation, proto::CostGraphDef* costs) {
    // The cancellation bounds an init op, and an enqueue may wait for as long as it likes.
    constexpr int64_t kYearMillis = int64_t{365} * 24 * 3600 * 1000;
    proto::RunOptions options;
    options.set_timeout_in_ms(kYearMillis);
    proto::RunMetadata metadata;
    GN_RETURN_IF_ERROR(session
                           .Run(step.feeds, {AsTarget(step.target)},
                                Traced(options, costs != nullptr), &metadata, cancellation)
                           .status());
    if (costs) {
      CompleteTrace(metadata);
      costs->Swap(metadata.mutable_cost_graph());
    }
    return OkStatus();
  };
}

}  // namespace

struct RemoteCluster::Loaded {
  std::string identity;
  std::unique_ptr<Session> session;
  Feeds feeds;
  std::vector<std::string> fetches;
  bool is_warm = false;
  SideWork side_work;  // Last, so that its threads end before what they use.
};

RemoteCluster::RemoteCluster(double timeout_seconds, std::string target, TlsFiles tls)
    : Cluster(timeout_seconds), target_(std::move(target)), tls_(std::move(tls)) {}

RemoteCluster::~RemoteCluster() = default;

StatusOr<SessionOptions> RemoteCluster::OptionsOfSession() const {
  GN_REQUIRE(!target_.empty(), "a remote cluster needs a target, grpc://HOST:PORT");
  GN_ASSIGN_OR_RETURN(const PassSettings passes, Passes());
  GN_REQUIRE(!passes.fast_math && passes.max_rewrites < 0,
             "a config cannot ask a target for fast math or a limit on rewrites; optimize the ",
             "model here, and run the result there");
  SessionOptions options{.target = target_, .config = config(), .tls = tls_};
  options.config.set_isolate_session_state(true);
  proto::GraphOptions& graph_options = *options.config.mutable_graph_options();
  // These would have the target trace the timed steps too.
  graph_options.clear_build_cost_model();
  graph_options.clear_build_cost_model_after();
  // TensorFlow folds and merges nodes outside its passes as well.
  if (passes.passes.empty())
    graph_options.mutable_optimizer_options()->set_opt_level(proto::OptimizerOptions::L0);
  return options;
}

Status RemoteCluster::Provision() {
  GN_ASSIGN_OR_RETURN(const SessionOptions options, OptionsOfSession());
  GN_ASSIGN_OR_RETURN(const auto session, Session::Create(Module(StandardOps()), options));
  GN_ASSIGN_OR_RETURN(const std::vector<DeviceInfo> devices, session->ListDevices());
  if (devices.empty()) return Unavailable(target_, " has no devices");
  devices_.clear();
  for (const DeviceInfo& device : devices) {
    proto::DeviceProperties& properties = devices_[device.name];
    properties.set_type(device.type);
    properties.set_model(device.description);
    properties.set_memory_size(device.memory_bytes);
  }
  return OkStatus();
}

Status RemoteCluster::Initialize(const GrapplerItem& item) {
  if (setup_.Update(item)) loaded_.reset();
  return OkStatus();
}

StatusOr<std::unique_ptr<RemoteCluster::Loaded>> RemoteCluster::Load(
    const Module& graph, const SessionOptions& options) const {
  Module module = graph;
  ItemSetup setup = setup_;
  GN_ASSIGN_OR_RETURN(setup.init, FeedRestoredValues(setup_.init, module));
  auto loaded = std::make_unique<Loaded>();
  GN_ASSIGN_OR_RETURN(loaded->session, Session::Create(std::move(module), options));
  const auto make_op = [&](const InitStep& step) { return MakeSideOp(*loaded->session, step); };
  GN_RETURN_IF_ERROR(
      loaded->side_work.Start(setup, make_op, timeout_seconds(), DetailedStatsEnabled()));
  return loaded;
}

Status RemoteCluster::Prepare(const Module& graph, const Feeds& feeds,
                              const std::vector<std::string>& fetches) {
  if (devices_.empty()) return FailedPrecondition("the cluster is not provisioned");
  GN_ASSIGN_OR_RETURN(const SessionOptions options, OptionsOfSession());
  const std::string identity = Str(Fingerprint(graph), " ", config().ShortDebugString());
  if (!loaded_ || loaded_->identity != identity) {
    loaded_.reset();
    peak_memory_.clear();
    GN_ASSIGN_OR_RETURN(loaded_, Load(graph, options));
    loaded_->identity = identity;
  }
  loaded_->feeds = feeds;
  loaded_->fetches = fetches;
  for (int i = 0; !loaded_->is_warm && i < NumWarmupSteps(); ++i)
    GN_RETURN_IF_ERROR(Step(nullptr).status());
  loaded_->is_warm = true;
  return OkStatus();
}

StatusOr<StepResult> RemoteCluster::Step(proto::RunMetadata* metadata) {
  if (!loaded_) return FailedPrecondition("no step is prepared");
  Loaded& loaded = *loaded_;
  const bool traced = metadata && DetailedStatsEnabled();
  const proto::RunOptions options = Traced(run_options(), traced);
  const int64_t start = NowNanos();
  auto outputs = loaded.session->Run(loaded.feeds, loaded.fetches, options, metadata,
                                     loaded.side_work.stopping());
  const double micros = SecondsSince(start) * 1e6;
  if (!outputs.ok()) {
    const Status runners = loaded.side_work.status();
    // Then the session's state is lost, or its queues stay empty, so the next run starts anew.
    if (!runners.ok() || absl::IsUnavailable(outputs.status()) || absl::IsAborted(outputs.status()))
      loaded_.reset();
    return runners.ok() ? outputs.status() : runners;
  }

  if (traced) {
    CompleteTrace(*metadata);
    for (const auto& [device, bytes] : PeakMemoryOf(*metadata))
      peak_memory_[device] = std::max(peak_memory_[device], bytes);
    loaded.side_work.MergeCostsInto(*metadata->mutable_cost_graph());
  }
  return StepResult{micros, *std::move(outputs)};
}

StatusOr<std::vector<Tensor>> RemoteCluster::Fetch(const std::vector<std::string>& tensors) {
  if (!loaded_) return FailedPrecondition("no step is prepared");
  return loaded_->session->Run({}, tensors);
}

Status RemoteCluster::Shutdown() {
  loaded_.reset();
  devices_.clear();
  return OkStatus();
}

}  // namespace grapnel
