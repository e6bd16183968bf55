#include "clusters/tensorflow/saved_model_cluster.h"

#include <algorithm>

#include "clusters/tensorflow/file_access.h"
#include "clusters/tensorflow/worker_model.h"
#include "formats/files.h"
#include "optimizers/state_access.h"

namespace grapnel {
namespace {

using Names = std::vector<std::string>;

TensorFlowOptions ForLoader(TensorFlowOptions options) {
  options.loader = TensorFlowLoader::kSavedModelLoad;
  return options;
}

StatusOr<std::string> SignatureNameOf(const SavedModelCluster::Source& source) {
  const Model& model = *source.model;
  GN_REQUIRE(model.format == ModelFormat::kSavedModel && !model.signatures.empty(),
             "`loader=tf.saved_model.load` takes a SavedModel with a signature");
  const std::string name = source.signature.empty() ? "serving_default" : source.signature;
  if (model.signatures.contains(name)) return name;
  GN_REQUIRE(source.signature.empty(), "the model has no signature '", name, "'");
  return model.signatures.begin()->first;
}

// Several keys may stand for one tensor.
StatusOr<std::string> KeyOf(const Graph& graph, const std::vector<SignatureTensor>& tensors,
                            const std::string& name) {
  const StatusOr<Value> value = graph.ResolveValue(name);
  for (const SignatureTensor& tensor : tensors) {
    if (value.ok() && !name.starts_with('^') && graph.ResolveValue(tensor.name) == value)
      return tensor.key;
  }
  return InvalidArgument("'", name, "' is not in the signature, which is all that ",
                         "`loader=tf.saved_model.load` can feed and fetch");
}

// A loaded signature wants every input. One that a session would run without has a default, or is
// not read.
StatusOr<Tensor> ArgumentFor(const Graph& graph, const SignatureTensor& input, const Feeds& feeds) {
  GN_ASSIGN_OR_RETURN(const Value value, graph.ResolveValue(input.name));
  for (const Feed& feed : feeds) {
    if (graph.ResolveValue(feed.name) == StatusOr<Value>(value)) return feed.value;
  }
  const Node& node = graph.node(value.node);
  if (node.Has(kPlaceholder) && node.inputs.empty()) {
    Shape shape(input.shape.dims().begin(), input.shape.dims().end());
    std::ranges::replace(shape, kUnknownDim, 1);
    return Tensor::Zeros(input.dtype, shape);
  }
  const Node& source = node.Has(kPlaceholder) ? graph.node(node.inputs[0].node) : node;
  GN_REQUIRE(source.Has(kConstant), "`loader=tf.saved_model.load` needs a value for the input '",
             input.key, "', which the graph otherwise computes");
  return source.attrs["value"].tensor();
}

bool Draws(const GrapplerItem& item) {
  bool draws = false;
  ForEachNodeRun(item.module, NodesUpstreamOf(item.module.graph, item.fetches),
                 [&](NodeRef ref) { draws |= ref.node().Has(kRandom); });
  return draws;
}

}  // namespace

struct SavedModelCluster::Loaded {
  ClusterSettings settings;
  GrapplerItem item;
  StoredModel files;
  std::unique_ptr<WorkerModel> model;
  bool has_session = false;  // With the same step prepared, for traces.
};

SavedModelCluster::SavedModelCluster(Source source, double timeout_seconds,
                                     TensorFlowOptions options, proto::GraphOptions graph_options,
                                     std::shared_ptr<TensorFlowWorkers> workers)
    : TensorFlowCluster(timeout_seconds, ForLoader(std::move(options)), std::move(graph_options),
                        std::move(workers)),
      source_(std::move(source)) {}

SavedModelCluster::~SavedModelCluster() = default;

StatusOr<std::unique_ptr<SavedModelCluster::Loaded>> SavedModelCluster::Load(
    const GrapplerItem& item, const std::string& signature,
    std::shared_ptr<TensorFlowWorker> worker) {
  GN_ASSIGN_OR_RETURN(const PassSettings passes, Passes());
  GN_ASSIGN_OR_RETURN(StoredModel files, source_.store(passes, Draws(item)));
  optimize_report_ = files.report;
  WorkerMessage request;
  request.Add("load").Add(AbsolutePath(files.path)).AddList(source_.model->tags).Add(signature);
  request.AddNumber(options().xla.value_or(false) ? 1 : 0);
  const double seconds =
      timeout_seconds() > 0 ? WithTimeToLoad(timeout_seconds()) + item.expected_init_seconds : 0;
  GN_ASSIGN_OR_RETURN(std::unique_ptr<WorkerModel> model,
                      WorkerModel::Open(std::move(worker), request, timeout_seconds(), seconds));
  return std::make_unique<Loaded>(Loaded{settings(), item, std::move(files), std::move(model)});
}

Status SavedModelCluster::Prepare(const Module& graph, const Feeds& feeds, const Names& fetches) {
  if (devices_.empty()) return FailedPrecondition("the cluster is not provisioned");
  const Model& model = *source_.model;
  GN_ASSIGN_OR_RETURN(const std::string name, SignatureNameOf(source_));
  const Signature& signature = model.signatures.at(name);
  for (const Feed& feed : feeds) {
    if (IsAsset(model, feed.name)) continue;
    GN_RETURN_IF_ERROR(KeyOf(model.module.graph, signature.inputs, feed.name).status());
  }
  Feeds inputs;
  for (const SignatureTensor& input : signature.inputs) {
    GN_ASSIGN_OR_RETURN(Tensor value, ArgumentFor(model.module.graph, input, feeds));
    inputs.push_back({input.key, std::move(value)});
  }
  Names outputs;
  for (const std::string& fetch : fetches) {
    GN_ASSIGN_OR_RETURN(outputs.emplace_back(),
                        KeyOf(model.module.graph, signature.outputs, fetch));
  }
  const GrapplerItem item = ItemOf(graph, feeds, fetches);
  GN_RETURN_IF_ERROR(CheckFileAccessOfLoader(model, item, allow_file_writes_));

  GN_ASSIGN_OR_RETURN(std::shared_ptr<TensorFlowWorker> worker, Worker());
  if (!loaded_ || loaded_->settings != settings() || !loaded_->model->is_alive() ||
      loaded_->model->settings() != worker->settings()) {
    loaded_.reset();
    GN_ASSIGN_OR_RETURN(loaded_, Load(item, name, std::move(worker)));
  }
  loaded_->item = item;
  loaded_->has_session = false;
  return loaded_->model->Prepare(inputs, outputs, NumWarmupSteps());
}

Status SavedModelCluster::Refeed(const Module& graph, const Feeds& feeds, const Names& fetches) {
  return Prepare(graph, feeds, fetches);  // Which never reads the weights.
}

StatusOr<WorkerModel*> SavedModelCluster::PreparedModel() const {
  if (!loaded_) return FailedPrecondition("no step is prepared");
  return loaded_->model.get();
}

StatusOr<std::shared_ptr<ConcurrentSteps>> SavedModelCluster::StartConcurrentSteps() {
  GN_ASSIGN_OR_RETURN(WorkerModel* const loaded, PreparedModel());
  GN_ASSIGN_OR_RETURN(const std::string name, SignatureNameOf(source_));
  GN_ASSIGN_OR_RETURN(const FeedCheck check, FileAccessOfFeeds(loaded_->item, allow_file_writes_));
  const auto inputs_of = [check, name, model = source_.model, examples = loaded_->item.feeds](
                             absl::Span<const Tensor> values) -> StatusOr<std::vector<Tensor>> {
    GN_RETURN_IF_ERROR(check(values));
    Feeds feeds = examples;
    for (size_t i = 0; i < feeds.size(); ++i) feeds[i].value = values[i];
    std::vector<Tensor> inputs;
    for (const SignatureTensor& input : model->signatures.at(name).inputs) {
      GN_ASSIGN_OR_RETURN(inputs.emplace_back(), ArgumentFor(model->module.graph, input, feeds));
    }
    return inputs;
  };
  return loaded->Share(inputs_of);
}

StatusOr<StepResult> SavedModelCluster::TraceStep(RunProfile& profile) {
  if (loaded_ && DetailedStatsEnabled() && !loaded_->has_session) {
    const GrapplerItem& item = loaded_->item;
    GN_RETURN_IF_ERROR(TensorFlowCluster::Prepare(item.module, item.feeds, item.fetches));
    optimize_report_ = loaded_->files.report;
    loaded_->has_session = true;
  }
  return TensorFlowCluster::TraceStep(profile);
}

StatusOr<std::vector<Tensor>> SavedModelCluster::Fetch(const Names&) {
  return Unimplemented("tf.saved_model.load gives only a signature's outputs");
}

Status SavedModelCluster::Shutdown() {
  loaded_.reset();
  return TensorFlowCluster::Shutdown();
}

}  // namespace grapnel
