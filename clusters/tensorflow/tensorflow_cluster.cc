#include "clusters/tensorflow/tensorflow_cluster.h"

#include <algorithm>

#include "base/readable_files.h"
#include "clusters/local_devices.h"
#include "clusters/tensorflow/config.h"
#include "clusters/tensorflow/file_access.h"
#include "clusters/tensorflow/node_names.h"
#include "clusters/tensorflow/worker_model.h"
#include "engine/callable.h"
#include "engine/compile.h"
#include "formats/files.h"
#include "formats/graph_def.h"
#include "formats/messages.h"
#include "graph/storage_key.h"
#include "optimizers/state_access.h"
#include "session/devices.h"

namespace grapnel {
namespace {

using Names = std::vector<std::string>;

StatusOr<std::string> Serialize(const Module& module) {
  proto::GraphDef graph_def;
  GN_RETURN_IF_ERROR(ExportGraphDef(module, graph_def));
  const size_t size = graph_def.ByteSizeLong();
  GN_REQUIRE(size <= kMaxMessageBytes, "the graph takes ", size, " bytes, and TensorFlow loads ",
             "none over 2 GB; weights that large belong in variables");
  return graph_def.SerializeAsString();
}

// "x:0" for a tensor and "^x" for a target.
StatusOr<Names> FullNames(const Graph& graph, Names names) {
  for (std::string& name : names) {
    GN_ASSIGN_OR_RETURN(const bool is_target, IsTarget(graph, name));
    if (is_target) {
      name = AsTarget(name);
    } else if (TensorName::Parse(name).port == TensorName::kNoPort) {
      name += ":0";
    }
  }
  return names;
}

StatusOr<Feeds> WithFullNames(const Graph& graph, Feeds feeds) {
  for (Feed& feed : feeds) {
    GN_ASSIGN_OR_RETURN(const Value value, graph.ResolveValue(feed.name));
    feed.name = graph.NameOf(value);
  }
  return feeds;
}

// The part of the module that the tensors need. Under any scope, it names the same resources.
Module PartFor(Module module, const Names& tensors) {
  const std::vector<bool> needed = NodesUpstreamOf(module.graph, tensors);
  for (const NodeId id : module.graph.NodeIds()) {
    const Node& node = module.graph.node(id);
    if (!needed[id]) {
      module.graph.RemoveNode(id);
    } else if (node.attrs.Has("shared_name")) {
      module.graph.SetAttr(id, "shared_name", SharedNameOf(node));
    }
  }
  module.functions.clear();  // The session has others of their names.
  return module;
}

// A trace shows a resource variable's memory only where it is read whole, which an embedding is
// not.
int64_t UnseenVariableBytes(const GrapplerItem& item) {
  const Graph& graph = item.module.graph;
  int64_t bytes = 0;
  for (const auto& [key, access] :
       FindStateAccesses(item.module, NodesUpstreamOf(graph, item.fetches))) {
    const Node& holder = access.holders[0].node();
    const auto reads_whole = [](NodeRef reader) { return reader.node().Is("ReadVariableOp"); };
    if (!holder.Has(kVariable) || holder.outputs[0].is_ref ||
        std::ranges::any_of(access.readers, reads_whole)) {
      continue;
    }
    bytes += std::max<int64_t>(holder.attrs["shape"].shape().num_elements(), 0) *
             SizeOf(holder.attrs["dtype"].type());
  }
  return bytes;
}

}  // namespace

struct TensorFlowCluster::Loaded {
  // All that the session was made from. Passes rewrite a graph for one step, whose names then
  // count.
  struct Key {
    bool operator==(const Key&) const = default;

    uint64_t fingerprint;
    ReadableFiles readable_files;
    ClusterSettings settings;
    WorkerSettings worker;
    Names feeds;
    Names fetches;
  };

  Key key;
  Module given;
  GrapplerItem item;  // As TensorFlow has it.
  bool is_rewritten;
  std::unique_ptr<WorkerModel> session;
  std::map<Names, std::string> scopes;  // Of the parts that Fetch added.
};

TensorFlowCluster::TensorFlowCluster(double timeout_seconds, TensorFlowOptions options,
                                     proto::GraphOptions graph_options,
                                     std::shared_ptr<TensorFlowWorkers> workers)
    : Cluster(timeout_seconds),
      options_(std::move(options)),
      graph_options_(std::move(graph_options)),
      workers_(workers ? std::move(workers) : std::make_shared<TensorFlowWorkers>()) {
  SetPasses(PassSettings());
}

TensorFlowCluster::~TensorFlowCluster() { workers_.reset(); }

StatusOr<proto::ConfigProto> TensorFlowCluster::ConfigOfTensorFlow() const {
  proto::ConfigProto sent = config();
  *sent.mutable_graph_options() = graph_options_;
  // These would have it trace the timed steps too.
  sent.mutable_graph_options()->clear_build_cost_model();
  sent.mutable_graph_options()->clear_build_cost_model_after();
  // It would slow every step, and not stop a kernel that hangs.
  sent.clear_operation_timeout_in_ms();
  GN_REQUIRE(!sent.has_cluster_def() && !sent.experimental().has_coordination_config(),
             "the config describes a cluster of tasks; `target` runs on one");
  GN_RETURN_IF_ERROR(ApplyTensorFlowOptions(options_, sent));
  return sent;
}

StatusOr<std::shared_ptr<TensorFlowWorker>> TensorFlowCluster::Worker() const {
  GN_ASSIGN_OR_RETURN(const proto::ConfigProto sent, ConfigOfTensorFlow());
  WorkerSettings wanted{options_.python, UsesOneDnn(options_),
                        sent.graph_options().optimizer_options().cpu_global_jit(),
                        sent.SerializeAsString()};
  for (const std::string& path : options_.op_libraries)
    wanted.op_libraries.push_back(AbsolutePath(path));
  return workers_->Get(wanted, timeout_seconds());
}

RuntimeInfo TensorFlowCluster::runtime() const {
  return {.name = type(),
          .version = version_,
          .settings = DescribeTensorFlow(options_, ConfigOfTensorFlow().value_or(config()))};
}

Status TensorFlowCluster::Provision() {
  GN_ASSIGN_OR_RETURN(const std::shared_ptr<TensorFlowWorker> worker, Worker());
  version_ = worker->version();
  devices_[Str(kLocalTask, "/device:CPU:0")] =
      DescribeLocalCpu(settings().session.intra_op_threads);
  return OkStatus();
}

Status TensorFlowCluster::Initialize(const GrapplerItem& item) {
  if (setup_.Update(item)) loaded_.reset();
  keep_ = item.keep;
  keep_feedable_ = item.keep_feedable;
  keep_functions_ = item.keep_functions;
  return OkStatus();
}

GrapplerItem TensorFlowCluster::ItemOf(const Module& graph, const Feeds& feeds,
                                       const Names& fetches) const {
  GrapplerItem item(graph);
  item.feeds = feeds;
  item.fetches = fetches;
  item.init = setup_.init;
  item.queue_runners = setup_.queue_runners;
  item.expected_init_seconds = setup_.expected_init_seconds;
  item.keep = keep_;
  item.keep_feedable = keep_feedable_;
  item.keep_functions = keep_functions_;
  return item;
}

Status TensorFlowCluster::RunSetup(const GrapplerItem& item, WorkerModel& session) const {
  const double seconds = timeout_seconds() > 0 ? timeout_seconds() + item.expected_init_seconds : 0;
  for (const InitStep& step : item.init) {
    GN_ASSIGN_OR_RETURN(const Feeds feeds, WithFullNames(item.module.graph, step.feeds));
    GN_RETURN_IF_ERROR(WithContext(session.Run(feeds, {AsTarget(step.target)}, seconds).status(),
                                   "init op '", step.target, "'"));
  }
  for (const QueueRunner& runner : item.queue_runners) {
    const std::string close = runner.close_op.empty() ? "" : AsTarget(runner.close_op);
    for (const std::string& op : runner.enqueue_ops)
      GN_RETURN_IF_ERROR(session.FillQueue(AsTarget(op), close));
  }
  return OkStatus();
}

StatusOr<std::unique_ptr<TensorFlowCluster::Loaded>> TensorFlowCluster::Load(
    GrapplerItem item, const PassSettings& passes, std::shared_ptr<TensorFlowWorker> worker) {
  Module given = item.module;
  const bool is_rewritten = !passes.passes.empty();
  optimize_report_ = {};
  if (is_rewritten) {
    GN_ASSIGN_OR_RETURN(optimize_report_,
                        Compile(item, {.target = Target::kPortable,
                                       .passes = passes,
                                       .threads = settings().session.intra_op_threads}));
  }
  GN_RETURN_IF_ERROR(CheckFileAccess(item, allow_file_writes_));
  GN_ASSIGN_OR_RETURN(std::string graph_def, Serialize(item.module));
  WorkerMessage request;
  request.Add("open").Add(std::move(graph_def));
  GN_ASSIGN_OR_RETURN(std::unique_ptr<WorkerModel> session,
                      WorkerModel::Open(std::move(worker), request, timeout_seconds(),
                                        WithTimeToLoad(timeout_seconds())));
  GN_RETURN_IF_ERROR(RunSetup(item, *session));
  return std::make_unique<Loaded>(
      Loaded{{}, std::move(given), std::move(item), is_rewritten, std::move(session)});
}

Status TensorFlowCluster::Prepare(const Module& graph, const Feeds& feeds, const Names& fetches) {
  if (devices_.empty()) return FailedPrecondition("the cluster is not provisioned");
  GN_ASSIGN_OR_RETURN(const PassSettings passes, Passes());
  GN_ASSIGN_OR_RETURN(const Feeds full_feeds, WithFullNames(graph.graph, feeds));
  GN_ASSIGN_OR_RETURN(const Names full_fetches, FullNames(graph.graph, fetches));
  GN_ASSIGN_OR_RETURN(std::shared_ptr<TensorFlowWorker> worker, Worker());
  Loaded::Key key{Fingerprint(graph),
                  graph.readable_files ? *graph.readable_files : ReadableFiles(), settings(),
                  worker->settings()};
  if (!passes.passes.empty()) {
    key.feeds = NamesOf(full_feeds);
    key.fetches = full_fetches;
  }
  if (loaded_ && loaded_->key == key && loaded_->session->is_alive()) {
    loaded_->item.feeds = feeds;
    loaded_->item.fetches = fetches;
    GN_RETURN_IF_ERROR(CheckFileAccess(loaded_->item, allow_file_writes_));
  } else {
    loaded_.reset();  // First, since the memory that it holds may be needed.
    peak_memory_.clear();
    GN_ASSIGN_OR_RETURN(loaded_, Load(ItemOf(graph, feeds, fetches), passes, std::move(worker)));
    loaded_->key = std::move(key);
  }
  return loaded_->session->Prepare(full_feeds, full_fetches, NumWarmupSteps());
}

Status TensorFlowCluster::Refeed(const Module& graph, const Feeds& feeds, const Names& fetches) {
  if (!loaded_ || !loaded_->session->is_alive()) return Prepare(graph, feeds, fetches);
  GN_ASSIGN_OR_RETURN(const Feeds full_feeds, WithFullNames(graph.graph, feeds));
  GN_ASSIGN_OR_RETURN(const Names full_fetches, FullNames(graph.graph, fetches));
  loaded_->item.feeds = feeds;
  GN_RETURN_IF_ERROR(CheckFileAccess(loaded_->item, allow_file_writes_));
  return loaded_->session->Prepare(full_feeds, full_fetches, /*warmup_steps=*/0);
}

StatusOr<WorkerModel*> TensorFlowCluster::PreparedModel() const {
  if (!loaded_) return FailedPrecondition("no step is prepared");
  return loaded_->session.get();
}

StatusOr<std::shared_ptr<ConcurrentSteps>> TensorFlowCluster::StartConcurrentSteps() {
  GN_ASSIGN_OR_RETURN(WorkerModel* const model, PreparedModel());
  GN_ASSIGN_OR_RETURN(const FeedCheck check, FileAccessOfFeeds(loaded_->item, allow_file_writes_));
  const auto inputs_of = [check](absl::Span<const Tensor> feeds) -> StatusOr<std::vector<Tensor>> {
    GN_RETURN_IF_ERROR(check(feeds));
    return std::vector<Tensor>(feeds.begin(), feeds.end());
  };
  return model->Share(inputs_of);
}

StatusOr<StepFunction> TensorFlowCluster::ShareStep(int callers) {
  GN_ASSIGN_OR_RETURN(std::shared_ptr<ConcurrentSteps> steps, StartConcurrentSteps());
  GN_RETURN_IF_ERROR(steps->Reserve(callers));
  return StepFunction(std::bind_front(&ConcurrentSteps::Run, std::move(steps)));
}

StatusOr<StepResult> TensorFlowCluster::Step(proto::RunMetadata* metadata) {
  if (metadata) return TraceStepInto(*metadata);
  GN_ASSIGN_OR_RETURN(WorkerModel* const model, PreparedModel());
  return model->Step();
}

StatusOr<std::vector<double>> TensorFlowCluster::TimeSteps(int count) {
  GN_ASSIGN_OR_RETURN(WorkerModel* const model, PreparedModel());
  return model->TimeSteps(count);
}

StatusOr<StepResult> TensorFlowCluster::TraceStep(RunProfile& profile) {
  profile = {};
  if (!DetailedStatsEnabled()) return Step(nullptr);
  GN_ASSIGN_OR_RETURN(WorkerModel* const session, TensorFlowCluster::PreparedModel());
  GN_ASSIGN_OR_RETURN(StepResult result, session->TraceStep(profile));
  RestoreNodeNames(loaded_->item.module.graph, profile);
  if (!profile.peak_bytes.empty())
    profile.peak_bytes.begin()->second += UnseenVariableBytes(loaded_->item);
  for (const auto& [device, bytes] : profile.peak_bytes)
    peak_memory_[device] = std::max(peak_memory_[device], bytes);
  return result;
}

StatusOr<std::vector<Tensor>> TensorFlowCluster::Fetch(const Names& tensors) {
  if (!loaded_) return FailedPrecondition("no step is prepared");
  GN_ASSIGN_OR_RETURN(Names names, FullNames(loaded_->given.graph, tensors));
  GrapplerItem item(loaded_->given);
  item.fetches = names;
  GN_RETURN_IF_ERROR(CheckFileAccess(item, allow_file_writes_));
  if (loaded_->is_rewritten) {
    // The passes may have removed them, so the session gets them again.
    if (!loaded_->scopes.contains(names)) {
      const std::string scope = Str("grapnel_fetch_", loaded_->scopes.size());
      GN_ASSIGN_OR_RETURN(std::string part, Serialize(PartFor(loaded_->given, names)));
      GN_RETURN_IF_ERROR(loaded_->session->Extend(std::move(part), scope));
      loaded_->scopes[names] = scope;
    }
    const std::string prefix = loaded_->scopes[names] + "/";
    for (std::string& name : names) name.insert(name.starts_with('^') ? 1 : 0, prefix);
  }
  return loaded_->session->Run({}, names, WithTimeToLoad(timeout_seconds()));
}

Status TensorFlowCluster::Shutdown() {
  // The processes end, unless other clusters share them.
  workers_ = workers_.use_count() > 1 ? workers_ : std::make_shared<TensorFlowWorkers>();
  loaded_.reset();
  devices_.clear();
  return OkStatus();
}

}  // namespace grapnel
