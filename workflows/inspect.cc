#include "workflows/inspect.h"

#include <algorithm>

#include "base/deadline.h"
#include "engine/callable.h"
#include "engine/cpu_evaluator.h"
#include "engine/op_support.h"
#include "grappler/shapes.h"
#include "proto/device.pb.h"
#include "workflows/setup.h"

namespace grapnel::workflows {
namespace {

// What inference and the signatures say of an output, with no guess.
Status SetKnownType(const Model& model, const Graph& graph, const Shapes& shapes,
                    const std::string& name, StepTensor& tensor) {
  GN_ASSIGN_OR_RETURN(const Value value, graph.ResolveValue(name));
  tensor.dtype = graph.dtype(value);
  tensor.shape = shapes.shape(value);
  for (const auto& [key, signature] : model.signatures) {
    for (const SignatureTensor& output : signature.outputs) {
      if (graph.ResolveValue(output.name).value_or(Value()) != value) continue;
      if (tensor.dtype == DType::kInvalid) tensor.dtype = output.dtype;
      tensor.shape = tensor.shape.Merge(output.shape).value_or(tensor.shape);
    }
  }
  Dims dims = tensor.shape.dims();
  for (int64_t& dim : dims) dim = std::max(dim, kUnknownDim);
  if (tensor.shape.has_rank()) tensor.shape = dims;
  return OkStatus();
}

StatusOr<std::vector<StepTensor>> InputsOf(const BuiltItem& built) {
  const Graph& graph = built.item.module.graph;
  std::vector<StepTensor> inputs;
  for (const Feed& feed : built.item.feeds) {
    StepTensor input{.name = built.feed_labels[inputs.size()], .tensor = feed.name};
    GN_ASSIGN_OR_RETURN(const Value value, graph.ResolveValue(feed.name));
    input.dtype = feed.value.valid() ? feed.value.dtype() : graph.dtype(value);
    if (feed.value.valid()) input.shape = feed.value.shape();
    inputs.push_back(std::move(input));
  }
  return inputs;
}

StatusOr<std::vector<StepTensor>> FetchesOf(const Subject& subject, const ModelSummary& summary,
                                            const Evaluator& evaluator) {
  const GrapplerItem& item = subject.built.item;
  std::optional<Shapes> shapes;
  if (summary.has_unknown_op) {
    GN_ASSIGN_OR_RETURN(shapes,
                        Shapes::Infer(item, {.evaluator = &evaluator, .trust_examples = true}));
  }
  std::vector<StepTensor> fetches;
  auto output = summary.outputs.begin();
  for (size_t i = 0; i < item.fetches.size(); ++i) {
    StepTensor& fetch = fetches.emplace_back(
        StepTensor{.name = subject.built.fetch_labels[i], .tensor = item.fetches[i]});
    fetch.is_target = IsTarget(item.module.graph, item.fetches[i]).value_or(true) ||
                      output == summary.outputs.end();
    if (fetch.is_target) continue;
    fetch.dtype = output->dtype;
    fetch.shape = output->shape;
    ++output;
    if (!shapes) continue;
    GN_RETURN_IF_ERROR(
        SetKnownType(subject.model, item.module.graph, *shapes, item.fetches[i], fetch));
  }
  return fetches;
}

}  // namespace

StatusOr<InspectResult> Inspect(const Scenario& scenario) {
  GN_ASSIGN_OR_RETURN(Setup setup, Setup::Create(scenario));
  GN_REQUIRE(!setup.is_in_tensorflow(), "`inspect` runs nothing, so it takes no `runtime`");
  GN_RETURN_IF_ERROR(setup.Passes().status());
  setup.scenario().cluster.simulate = true;  // So that no input needs a value.
  GN_ASSIGN_OR_RETURN(const Subject subject, setup.Load());
  const Model& model = subject.model;
  InspectResult result{.assumptions = subject.built.assumptions,
                       .format = model.format,
                       .node_count = model.stored_node_count,
                       .function_count = model.module.functions.size(),
                       .tags = model.tags};
  for (const auto& [name, signature] : model.signatures) result.signatures.push_back(name);
  GN_ASSIGN_OR_RETURN(result.inputs, InputsOf(subject.built));

  const CpuEvaluator evaluator(/*threads=*/1);
  const ThreadDeadline deadline(setup.timeout_seconds());
  GN_ASSIGN_OR_RETURN(result.summary, Summarize(subject.built.item, {.evaluator = &evaluator}));
  GN_ASSIGN_OR_RETURN(result.fetches, FetchesOf(subject, result.summary, evaluator));
  for (const OpSummary& op : result.summary.ops) {
    if (!CanRunOp(op.op)) result.unsupported_ops.push_back(op.op);
  }
  return result;
}

StatusOr<DeviceList> ListDevices() {
  GN_ASSIGN_OR_RETURN(const Setup setup, Setup::Create({}));
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<Cluster> cluster, setup.NewCluster());
  DeviceList list;
  for (const auto& [name, device] : cluster->GetDevices()) {
    list.devices.push_back({name, device.type(), device.model(), device.num_cores(),
                            device.memory_size(), device.environment().at("cpu_instruction_set")});
  }
  for (const std::string& name : CatalogNames()) {
    GN_ASSIGN_OR_RETURN(const proto::DeviceProfile profile, CatalogProfile(name));
    list.catalog.push_back({.name = name,
                            .type = proto::DeviceProfile::Type_Name(profile.type()),
                            .gflops = profile.arithmetic(0).vector_gflops(),
                            .memory_bytes = profile.memory().mebibytes() * (1 << 20),
                            .gigabytes_per_second = profile.memory().gigabytes_per_second(),
                            .is_fitted = !profile.fitted_to().empty(),
                            .source = profile.source()});
  }
  return list;
}

}  // namespace grapnel::workflows
