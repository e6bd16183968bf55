#include "server/models/served_signature.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/strings/str_join.h"
#include "base/interrupt.h"
#include "graph/interfaces/container_access.h"
#include "graph/order.h"
#include "grappler/item_builder.h"
#include "optimizers/state_access.h"
#include "session/session.h"

namespace grapnel {
namespace {

using SignatureTensors = std::vector<SignatureTensor>;

std::string KeysOf(const SignatureTensors& tensors) {
  const auto quote = [](std::string* out, const SignatureTensor& tensor) {
    *out += Str("'", tensor.key, "'");
  };
  return tensors.empty() ? "none" : absl::StrJoin(tensors, ", ", quote);
}

// -1 where there is none.
int IndexOfKey(const SignatureTensors& tensors, const std::string& key) {
  const auto found = std::ranges::lower_bound(tensors, key, {}, &SignatureTensor::key);
  return found != tensors.end() && found->key == key ? static_cast<int>(found - tensors.begin())
                                                     : -1;
}

PartialShape ShapeTakenBy(const Node& node) {
  return node.Has(kPlaceholder) ? node.attrs["shape"].shape() : PartialShape();
}

// A random op counts, since one with a seed goes through a sequence.
bool OutlastsItsStep(const Node& node) {
  if (node.Has(kRandom | kBlocking | kWritesFiles)) return true;
  const auto* access = node.As<ContainerAccess>();
  return node.Has(kWritesState) && !node.Has(kDebug | kInternal | kCallsFunction) &&
         !(access && access->container == ContainerAccess::kList);
}

// With `size` for each dimension that is open. A vector where the rank is.
Shape ShapeWith(int64_t size, const PartialShape& shape) {
  Shape dims = shape.has_rank() ? shape.dims() : Dims{kUnknownDim};
  for (int64_t& dim : dims) dim = IsKnown(dim) ? dim : size;
  return dims;
}

const Tensor* FindFeed(const Graph& graph, const Feeds& feeds, Value value) {
  const auto found = std::ranges::find_if(feeds, [&](const Feed& feed) {
    return graph.ResolveValue(feed.name).value_or(Value()) == value;
  });
  return found == feeds.end() ? nullptr : &found->value;
}

}  // namespace

StatusOr<ShapelessInputs> AddShapelessInputs(Model& model) {
  Graph& graph = model.module.graph;
  ShapelessInputs added;
  for (const auto& [name, signature] : model.signatures) {
    for (const SignatureTensor& input : signature.inputs) {
      const StatusOr<Value> value = graph.ResolveValue(input.name);
      if (!value.ok() || added.contains(*value) ||
          !ShapeTakenBy(graph.node(value->node)).has_rank()) {
        continue;
      }
      const std::vector<Use> readers = graph.uses(value->node);
      GN_ASSIGN_OR_RETURN(
          const NodeId identity,
          graph.AddNode({.name = graph.UniqueName(graph.node(value->node).name + "/any_shape"),
                         .op = "Identity",
                         .inputs = {*value}}));
      for (const Use use : readers) graph.SetInput(use.node, use.index, {identity});
      added[*value] = {identity};
    }
  }
  return added;
}

StatusOr<std::unique_ptr<ServedSignature>> ServedSignature::Create(
    const Model& model, const std::string& name, const ShapelessInputs& shapeless,
    KeyedTensors defaults, Session& session, RequestQueue& queue) {
  std::unique_ptr<ServedSignature> served(
      new ServedSignature(model.signatures.at(name), std::move(defaults), session, queue));
  GN_REQUIRE(!served->signature_.outputs.empty(), "it has no outputs");
  GN_RETURN_IF_ERROR(served->FindFeeds(model, name, shapeless));

  const Graph& graph = model.module.graph;
  std::vector<NodeId> ends;
  for (const SignatureTensor& output : served->signature_.outputs) {
    GN_ASSIGN_OR_RETURN(ends.emplace_back(), graph.ResolveNode(output.name));
  }
  ForEachNodeRun(model.module, NeededNodes(graph, {}, ends),
                 [&](NodeRef run) { served->changes_state_ |= OutlastsItsStep(run.node()); });

  Variant whole{std::vector<int>(ends.size())};
  std::iota(whole.outputs.begin(), whole.outputs.end(), 0);
  served->whole_ = served->MakeStep(whole, /*is_kept=*/true);
  return served;
}

Status ServedSignature::FindFeeds(const Model& model, const std::string& name,
                                  const ShapelessInputs& shapeless) {
  // A client may know inputs that cannot be guessed.
  StatusOr<BuiltItem> built = BuildItem(model, {.signature = name});
  if (!built.ok()) built = BuildItem(model, {.signature = name, .generate_values = false});
  GN_RETURN_IF_ERROR(built.status());
  const Graph& graph = model.module.graph;
  const Feeds& generated = built->item.feeds;

  std::set<std::string> fed;
  for (const SignatureTensor& input : signature_.inputs) {
    GN_ASSIGN_OR_RETURN(const Value value, graph.ResolveValue(input.name));
    const auto identity = shapeless.find(value);
    inputs_.push_back({graph.NameOf(value),
                       graph.NameOf(identity == shapeless.end() ? value : identity->second),
                       graph.dtype(value) == DType::kInvalid ? input.dtype : graph.dtype(value),
                       ShapeTakenBy(graph.node(value.node))});
    const Input& added = inputs_.back();
    fed.insert(added.name);
    const Tensor* example = FindFeed(graph, generated, value);
    GN_ASSIGN_OR_RETURN(
        examples_.emplace_back(),
        example && example->valid()
            ? StatusOr<Tensor>(*example)
            : Tensor::Zeros(added.dtype,
                            ShapeWith(1, added.shape.has_rank() ? added.shape : input.shape)));
  }
  for (const Feed& feed : generated) {
    if (fed.contains(feed.name) || !IsAsset(model, feed.name)) continue;
    assets_.push_back(feed);
    examples_.push_back(feed.value);
  }
  return OkStatus();
}

StatusOr<ServedSignature::Request> ServedSignature::Read(
    const KeyedTensors& inputs, const std::vector<std::string>& output_filter) const {
  for (const auto& [key, value] : inputs) {
    GN_REQUIRE(IndexOfKey(signature_.inputs, key) >= 0, "the signature has no input '", key,
               "'; it has ", KeysOf(signature_.inputs));
  }
  Request request;
  request.feeds.reserve(examples_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const std::string& key = signature_.inputs[i].key;
    auto given = inputs.find(key);
    if (given == inputs.end()) {
      given = defaults_.find(key);
      GN_REQUIRE(given != defaults_.end(), "the request lacks the input '", key,
                 "'; the signature has ", KeysOf(signature_.inputs));
    }
    const Tensor& value = request.feeds.emplace_back(given->second);
    GN_REQUIRE(value.dtype() == inputs_[i].dtype, "input '", key, "' must be ", inputs_[i].dtype,
               ", but is ", value.dtype());
    if (inputs_[i].shape.Accepts(value.shape())) continue;
    request.variant.is_shapeless = true;
    request.misfit = Str("input '", key, "' is ", value.shape(), ", where the model declares ",
                         inputs_[i].shape);
  }
  for (const Feed& asset : assets_) request.feeds.push_back(asset.value);

  std::vector<int>& outputs = request.variant.outputs;
  for (const std::string& key : output_filter) {
    const int index = IndexOfKey(signature_.outputs, key);
    GN_REQUIRE(index >= 0, "the signature has no output '", key, "'; it has ",
               KeysOf(signature_.outputs));
    const auto place = std::ranges::lower_bound(outputs, index);
    GN_REQUIRE(place == outputs.end() || *place != index, "the output '", key,
               "' is asked for twice");
    outputs.insert(place, index);
  }
  if (outputs.empty()) outputs = whole_->variant.outputs;
  return request;
}

std::shared_ptr<const ServedSignature::Step> ServedSignature::MakeStep(const Variant& variant,
                                                                       bool is_kept) const {
  GrapplerItem item(*session_.module());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    item.feeds.push_back(
        {variant.is_shapeless ? inputs_[i].shapeless_name : inputs_[i].name, examples_[i]});
  }
  item.feeds.insert(item.feeds.end(), assets_.begin(), assets_.end());
  for (const int index : variant.outputs) item.fetches.push_back(signature_.outputs[index].name);
  const std::shared_ptr<SessionCallable> callable = session_.MakeCallable(
      NamesOf(item.feeds), item.fetches, /*optimize=*/is_kept, StepLimits::kNone);
  const auto run = [callable](absl::Span<const Tensor> feeds, std::vector<Tensor>& outputs,
                              const Cancellation& cancellation) {
    return callable->Run(feeds, outputs, cancellation);
  };
  return std::shared_ptr<const Step>(new Step{variant, is_kept, callable, queue_.Add(item, run)});
}

std::shared_ptr<const ServedSignature::Step> ServedSignature::StepFor(
    const Variant& variant) const {
  if (variant == whole_->variant) return whole_;
  std::unique_lock lock(mutex_);
  if (const auto found = variants_.find(variant); found != variants_.end()) return found->second;
  const Variant unfiltered{whole_->variant.outputs, variant.is_shapeless};
  if (variants_.size() < kMaxFilteredSteps || variant == unfiltered)
    return variants_[variant] = MakeStep(variant, /*is_kept=*/true);
  lock.unlock();
  // The other outputs would have effects that the client did not ask for.
  return changes_state_ ? MakeStep(variant, /*is_kept=*/false) : StepFor(unfiltered);
}

StatusOr<KeyedTensors> ServedSignature::Run(const KeyedTensors& inputs,
                                            const std::vector<std::string>& output_filter,
                                            const Cancellation& cancellation) const {
  GN_ASSIGN_OR_RETURN(const Request request, Read(inputs, output_filter));
  const std::shared_ptr<const Step> step = StepFor(request.variant);
  // Whatever this request's deadline, or clients with short ones would never see it compiled.
  if (step != whole_ && step->is_kept)
    std::call_once(step->compiled, [&] { Compile(*step, request.feeds).IgnoreError(); });
  std::vector<Tensor> values;
  const Status status = step->queued.run(request.feeds, values, cancellation);
  GN_RETURN_IF_ERROR(request.variant.is_shapeless && absl::IsInvalidArgument(status)
                         ? WithContext(status, request.misfit)
                         : status);
  KeyedTensors outputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const int index = step->variant.outputs[i];
    if (values[i].valid() && std::ranges::binary_search(request.variant.outputs, index))
      outputs.emplace_hint(outputs.end(), signature_.outputs[index].key, std::move(values[i]));
  }
  return outputs;
}

KeyedTensors ServedSignature::GeneratedInputs() const {
  KeyedTensors inputs;
  for (size_t i = 0; i < inputs_.size(); ++i) inputs[signature_.inputs[i].key] = examples_[i];
  return inputs;
}

// The engine compiles its general plan at the second set of shapes that it sees.
Status ServedSignature::Compile(const Step& step, std::vector<Tensor> feeds) const {
  GN_RETURN_IF_ERROR(step.callable->Prepare(feeds));
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const PartialShape& declared = inputs_[i].shape;
    if (declared.is_known()) continue;
    const int64_t size = ShapeWith(1, declared) == feeds[i].shape() ? 2 : 1;
    GN_ASSIGN_OR_RETURN(feeds[i], Tensor::Zeros(inputs_[i].dtype, ShapeWith(size, declared)));
  }
  // A step that has only its first plan still serves.
  step.callable->Prepare(feeds).IgnoreError();
  return CheckInterrupt();
}

Status ServedSignature::WarmUp(const KeyedTensors& inputs, double step_seconds) const {
  GN_ASSIGN_OR_RETURN(const Request request, Read(inputs, {}));
  const std::shared_ptr<const Step> step = StepFor(request.variant);
  GN_RETURN_IF_ERROR(Compile(*step, request.feeds));
  std::vector<Tensor> outputs;
  return changes_state_ ? OkStatus()
                        : step->callable->Run(request.feeds, outputs, Cancellation(step_seconds));
}

}  // namespace grapnel
