#include "workflows/written_model.h"

#include <algorithm>

namespace grapnel::workflows {
namespace {

using Names = std::vector<std::string>;

// For the requests, under each loader.
constexpr double kRequestSeconds = 30;

// Whether the step is a call of a SavedModel's signature, and nothing else.
bool CallsSignature(const Subject& subject, const StepOptions& step) {
  const Model& model = subject.model;
  const Graph& graph = model.module.graph;
  const auto is_among = [&](const std::vector<SignatureTensor>& tensors, const std::string& name) {
    return std::ranges::any_of(tensors, [&](const SignatureTensor& tensor) {
      return graph.ResolveValue(tensor.name) == graph.ResolveValue(name);
    });
  };
  const GrapplerItem& item = subject.built.item;
  const auto is_called = [&](const auto& entry) {
    const Signature& signature = entry.second;
    return std::ranges::all_of(item.feeds,
                               [&](const Feed& feed) {
                                 return is_among(signature.inputs, feed.name) ||
                                        IsAsset(model, feed.name);
                               }) &&
           std::ranges::all_of(item.fetches, [&](const std::string& fetch) {
             return is_among(signature.outputs, fetch);
           });
  };
  return model.format == ModelFormat::kSavedModel && step.init.empty() &&
         std::ranges::any_of(model.signatures, is_called);
}

Setup Under(TensorFlowLoader loader, Setup setup) {
  setup.scenario().cluster.tensorflow.loader = loader;
  return setup;
}

StatusOr<Comparison> CompareWritten(Setup original, const Setup& written, const BuiltItem& expected,
                                    const BuiltItem& actual, double tolerance) {
  original.scenario().cluster.tensorflow.grappler = "off";
  const auto& generated = expected.generated_feeds;
  return CompareResults(original.ComparisonFactory(), {expected.item, PassSettings(), generated},
                        {actual.item, PassSettings(), generated, written.ComparisonFactory()},
                        tolerance, kRequestSeconds, written.scenario().progress);
}

Status RunAsGiven(const Setup& setup, const GrapplerItem& item) {
  GN_ASSIGN_OR_RETURN(const auto cluster,
                      StartCluster(setup.ComparisonFactory(), item, PassSettings()));
  return cluster->Step(nullptr).status();
}

}  // namespace

const char* ExtensionOf(ModelFormat format) {
  if (format == ModelFormat::kSavedModel) return "/";
  return format == ModelFormat::kGraphDef ? ".pb" : ".meta";
}

Scenario InTensorFlow(const Setup& setup, const Subject& subject) {
  Scenario scenario = setup.scenario();
  RuntimeOptions& runtime = scenario.runtime;
  if (!setup.is_in_tensorflow()) {
    // The config was meant for grapnel's runtime, whose passes it chose.
    runtime.config_file.clear();
    runtime.config.reset();
    runtime.executor.clear();
    if (runtime.threads == 0) runtime.threads = setup.config().intra_op_parallelism_threads();
  }
  if (runtime.inter_op_threads == 0) {
    runtime.inter_op_threads = std::max(setup.config().inter_op_parallelism_threads(), 1);
  }
  runtime.max_memory = 0;  // The caller's limit already holds.
  scenario.passes = {};
  scenario.cluster = {.runtime = Runtime::kTensorFlow, .tensorflow = scenario.cluster.tensorflow};
  std::optional<TensorFlowLoader>& loader = scenario.cluster.tensorflow.loader;
  if (!loader && CallsSignature(subject, scenario.step)) loader = TensorFlowLoader::kSavedModelLoad;
  return scenario;
}

Setup WithStepOf(const Subject& subject, ModelSource model, Setup setup) {
  const GrapplerItem& item = subject.built.item;
  Scenario& scenario = setup.scenario();
  // The step is given by its tensors, so only tf.saved_model.load has a use for the signature.
  if (!subject.origin.signature.empty()) scenario.step.signature = subject.origin.signature;
  if (FormatForPath(model.path) != ModelFormat::kSavedModel) scenario.step.signature.clear();
  scenario.model = std::move(model);
  scenario.step.fetches = item.fetches;
  scenario.step.inputs = item.feeds;
  std::erase_if(scenario.step.inputs,
                [&](const Feed& feed) { return IsAsset(subject.model, feed.name); });
  // A path that is fed counts as one that the user names, and a request's is not.
  for (Feed& feed : scenario.step.inputs) {
    if (feed.value.dtype() == DType::kString && std::ranges::count(subject.origin.feeds, feed.name))
      feed.value = Tensor::Of<std::string>(feed.value.shape(), Names(feed.value.size()));
  }
  scenario.step.data = kNoData;
  scenario.step.batch = scenario.step.length = 0;
  scenario.step.input_files.clear();
  scenario.step.shapes.clear();
  return setup;
}

StatusOr<Subject> LoadWithStepOf(const Subject& subject, const Setup& written) {
  GN_ASSIGN_OR_RETURN(Subject loaded, written.Load());
  ShareRequests(subject.built.item, subject.origin.feeds, loaded.built.item);
  return loaded;
}

std::optional<std::string> RefusalOf(const Setup& original, const Subject& subject) {
  const Status status = RunAsGiven(original, subject.built.item);
  if (!absl::IsInvalidArgument(status)) return std::nullopt;
  return std::string(status.message());
}

Status CheckWrittenModel(const Setup& setup, const OptimizeRequest& request,
                         const std::string& path, OptimizeResult& result) {
  Setup narrowed = setup;
  std::vector<ShapeRequest>& shapes = narrowed.scenario().step.shapes;
  for (const auto& [input, fixed] : request.transforms.fix_shapes) {
    Shape shape(fixed.dims().begin(), fixed.dims().end());
    std::ranges::replace(shape, kUnknownDim, 1);
    if (!std::ranges::count(shapes, input, &ShapeRequest::name)) shapes.push_back({input, shape});
  }
  GN_ASSIGN_OR_RETURN(const Subject subject, narrowed.Load());
  Scenario scenario = InTensorFlow(setup, subject);
  std::vector<TensorFlowLoader> loaders = {
      scenario.cluster.tensorflow.loader.value_or(TensorFlowLoader::kSession)};
  const bool is_saved_model = FormatForPath(path) == ModelFormat::kSavedModel;
  if (!setup.scenario().cluster.tensorflow.loader && loaders[0] != TensorFlowLoader::kSession) {
    if (!is_saved_model) loaders.clear();
    loaders.insert(loaders.begin(), TensorFlowLoader::kSession);
  }
  scenario.cluster.tensorflow.loader.reset();
  GN_ASSIGN_OR_RETURN(const Setup original, Setup::Create(std::move(scenario)));
  ModelSource source{.path = path};
  if (is_saved_model) source.tags = subject.model.tags;
  const Setup written = WithStepOf(subject, std::move(source), original);
  GN_ASSIGN_OR_RETURN(const Subject loaded, LoadWithStepOf(subject, written));

  for (const TensorFlowLoader loader : loaders) {
    const char* name = loader == TensorFlowLoader::kSession ? "session" : "tf.saved_model.load";
    setup.scenario().progress(Str("verifying with the loader ", name));
    const StatusOr<Comparison> outputs =
        CompareWritten(Under(loader, original), Under(loader, written), subject.built, loaded.built,
                       request.tolerance);
    if (!outputs.ok() && !result.checks.empty()) {
      if (const auto refusal = RefusalOf(Under(loader, original), subject)) {
        result.notes.push_back(Str("It is not verified with the loader ", name,
                                   ", which does not take the original: ", *refusal));
        continue;
      }
    }
    GN_RETURN_IF_ERROR(outputs.status());
    result.checks.push_back({name, *outputs});
    if (const std::optional<Accuracy>& accuracy = outputs->accuracy) {
      result.notes.push_back(Str("With the loader ", name, ", ", accuracy->compared, " of the ",
                                 accuracy->total, " requests in ", subject.origin.path,
                                 " were compared."));
    }
  }
  return OkStatus();
}

}  // namespace grapnel::workflows
