#include "grappler/request_inputs.h"

#include <algorithm>
#include <set>

#include "graph/order.h"
#include "grappler/convert_input.h"
#include "grappler/request_features.h"
#include "grappler/step_names.h"

namespace grapnel {
namespace {

using Names = std::vector<std::string>;

std::vector<SignatureTensor> SignatureInputs(const Model& model, const ItemRequest& request) {
  const auto found = model.signatures.find(SignatureNameOf(model, request));
  return found == model.signatures.end() ? std::vector<SignatureTensor>() : found->second.inputs;
}

std::string Listed(const Names& names) { return ListNames(names, /*most=*/40); }

Names KeysOf(const StoredRequest& stored) {
  Names keys;
  for (const auto& [key, value] : stored.tensors) keys.push_back(key);
  return keys;
}

// Whether the step, or a function that it calls, parses Examples.
bool ParsesExamples(const GrapplerItem& item) {
  const Graph& main = item.module.graph;
  std::vector<NodeId> targets;
  for (const std::string& fetch : item.fetches) {
    if (const StatusOr<NodeId> id = main.ResolveNode(fetch); id.ok()) targets.push_back(*id);
  }
  const std::vector<bool> needed = NeededNodes(main, {}, targets);
  std::vector<const Graph*> pending = {&main};
  std::set<const Function*> seen;
  while (!pending.empty()) {
    const Graph* graph = pending.back();
    pending.pop_back();
    for (const NodeId id : graph->NodeIds()) {
      if (graph == &main && !needed[id]) continue;
      if (graph->node(id).Has(kParsesExamples)) return true;
      for (const std::string& name : CalledFunctions(graph->node(id))) {
        const Function* function = item.module.FindFunction(name);
        if (function && seen.insert(function).second) pending.push_back(&function->body);
      }
    }
  }
  return false;
}

}  // namespace

std::string SignatureNameOf(const Model& model, const ItemRequest& request) {
  if (!request.signature.empty() || model.signatures.empty()) return request.signature;
  return model.signatures.contains("serving_default") ? "serving_default"
                                                      : model.signatures.begin()->first;
}

StatusOr<FedInput> FindFedInput(const Model& model, const ItemRequest& request,
                                const std::string& name) {
  const Graph& graph = model.module.graph;
  const Signature signature{SignatureInputs(model, request)};
  const StepNames names(graph, signature);
  GN_ASSIGN_OR_RETURN(const Value value, names.ResolveInput(name));
  const Node& node = graph.node(value.node);
  FedInput input{value.port == 0 ? node.name : graph.NameOf(value), graph.NameOf(value),
                 graph.dtype(value)};
  if (node.Has(kPlaceholder)) input.shape = node.attrs["shape"].shape();
  for (const SignatureTensor& tensor : signature.inputs) {
    if (graph.ResolveValue(tensor.name) != StatusOr<Value>(value)) continue;
    input.key = tensor.key;
    if (tensor.key == name) break;
  }
  for (const ShapeRequest& given : request.shapes) {
    if (names.ResolveInput(given.name) != StatusOr<Value>(value)) continue;
    const StatusOr<PartialShape> shape = input.shape.Merge(PartialShape(given.shape));
    GN_REQUIRE(shape.ok(), "input '", given.name, "': takes the shape ", input.shape, ", not ",
               PartialShape(given.shape));
    input.shape = *shape;
  }
  return input;
}

class RequestLayout::Matcher {
 public:
  Matcher(const Model& model, const ItemRequest& request, const GrapplerItem& unfed)
      : model_(model), request_(request), unfed_(unfed), keyed_(SignatureInputs(model, request)) {}

  StatusOr<RequestLayout> Match(const StoredRequest& first) && {
    GN_RETURN_IF_ERROR(ListInputs());
    GN_RETURN_IF_ERROR(first.examples.empty() ? MatchTensors(first)
                                              : MatchFeatures(first.examples[0]));
    GN_REQUIRE(!layout_.parts_.empty(), "gives no input that `inputs` does not");
    return std::move(layout_);
  }

 private:
  StatusOr<FedInput> Find(const std::string& name) const {
    return FindFedInput(model_, request_, name);
  }

  Status ListInputs() {
    for (const Feed& feed : request_.inputs) {
      GN_ASSIGN_OR_RETURN(const FedInput input, Find(feed.name));
      given_.insert(input.name);
    }
    Names names;
    for (const SignatureTensor& tensor : keyed_) names.push_back(tensor.key);
    for (const Feed& feed : unfed_.feeds) {
      if (!IsAsset(model_, feed.name)) names.push_back(feed.name);
    }
    for (const std::string& name : names) {
      GN_ASSIGN_OR_RETURN(FedInput input, Find(name));
      if (!std::ranges::count(inputs_, input.name, &FedInput::name))
        inputs_.push_back(std::move(input));
    }
    return OkStatus();
  }

  std::string InputsInWords() const {
    Names keys;
    for (const FedInput& input : inputs_) keys.push_back(input.key);
    return keys.empty() ? "the step takes none" : "the step takes " + Listed(keys);
  }

  Status Add(Part part) {
    const FedInput& input = part.input;
    if (given_.contains(input.name)) {
      layout_.notes_.push_back(Str("Input '", input.key, "' is as `inputs` gives it, in place of ",
                                   "the requests' own."));
      return OkStatus();
    }
    for (const Part& other : layout_.parts_) {
      GN_REQUIRE(other.input.name != input.name, "'", other.stored_key, "' and '", part.stored_key,
                 "' are the same input");
    }
    layout_.parts_.push_back(std::move(part));
    return OkStatus();
  }

  // Arrays are often saved beside their labels, under the name of an output.
  bool IsOnlyOutput(const FedInput& input) const {
    const Graph& graph = model_.module.graph;
    return !std::ranges::count(inputs_, input.name, &FedInput::name) &&
           std::ranges::any_of(unfed_.fetches, [&](const std::string& fetch) {
             return graph.ResolveValue(fetch) == graph.ResolveValue(input.name);
           });
  }

  Status MatchTensors(const StoredRequest& first) {
    layout_.tensor_keys_ = KeysOf(first);
    for (const std::string& key : layout_.tensor_keys_) {
      StatusOr<FedInput> input = Find(key);
      if (!input.ok() && key.starts_with("arr_")) {
        GN_REQUIRE(first.tensors.size() == 1 && inputs_.size() == 1, "the array '", key,
                   "' has no name; save it as numpy.savez(FILE, NAME=array), where ",
                   InputsInWords());
        input = inputs_[0];
      }
      GN_REQUIRE(input.ok() && !IsOnlyOutput(*input), "'", key, "' is not an input; ",
                 InputsInWords());
      GN_RETURN_IF_ERROR(Add({*input, key}));
    }
    return OkStatus();
  }

  // The input that takes whole records, if the step has one.
  const FedInput* InputForRecords(const Names& features) const {
    if (!ParsesExamples(unfed_)) return nullptr;
    std::vector<const FedInput*> strings;
    bool has_keyed_feature = false;
    for (const FedInput& input : inputs_) {
      if (input.dtype == DType::kString && !given_.contains(input.name)) strings.push_back(&input);
      has_keyed_feature |= IsKeyed(input) && std::ranges::count(features, input.key);
    }
    if (strings.size() > 1) {
      std::erase_if(
          strings, [&](const FedInput* input) { return std::ranges::count(features, input->key); });
    }
    // A signature may take the parser's outputs instead.
    if (strings.size() != 1 || (has_keyed_feature && !IsKeyed(*strings[0]))) return nullptr;
    return strings[0];
  }

  bool IsKeyed(const FedInput& input) const {
    return std::ranges::count(keyed_, input.key, &SignatureTensor::key) > 0;
  }

  Status MatchFeatures(const std::string& example) {
    GN_ASSIGN_OR_RETURN(Names features, FeatureKeys(example));
    std::ranges::sort(features);
    const FedInput* for_records = InputForRecords(features);
    for (const FedInput& input : inputs_) {
      const bool takes_records = &input == for_records;
      if (!takes_records && !std::erase(features, input.key)) continue;
      GN_RETURN_IF_ERROR(Add({input, input.key, takes_records}));
    }
    if (for_records || features.empty()) return OkStatus();
    GN_REQUIRE(!layout_.parts_.empty() || !layout_.notes_.empty(),
               "no feature has the name of an input, and no input takes serialized Examples: the ",
               "features are ", Listed(features), ", and ", InputsInWords());
    layout_.notes_.push_back(
        Str("Features that are no input are left out: ", Listed(features), "."));
    return OkStatus();
  }

  const Model& model_;
  const ItemRequest& request_;
  const GrapplerItem& unfed_;
  const std::vector<SignatureTensor> keyed_;
  std::vector<FedInput> inputs_;  // The signature's, and the placeholders that the step needs.
  std::set<std::string> given_;
  RequestLayout layout_;
};

StatusOr<RequestLayout> RequestLayout::Of(const Model& model, const ItemRequest& request,
                                          const GrapplerItem& unfed, const StoredRequest& first) {
  return Matcher(model, request, unfed).Match(first);
}

StatusOr<Tensor> RequestLayout::ValueOf(const Part& part, const StoredRequest& stored) {
  const FedInput& input = part.input;
  if (part.takes_records) return RecordsTensor(stored.examples, input.shape);
  GN_ASSIGN_OR_RETURN(const Tensor value,
                      stored.examples.empty()
                          ? stored.tensors.at(part.stored_key)
                          : FeatureTensor(stored.examples, part.stored_key, input.shape));
  GN_REQUIRE(input.shape.Accepts(value.shape()), "takes the shape ", input.shape, ", not ",
             value.shape());
  if (value.size() == 0) return Tensor::Allocate(input.dtype, value.shape());
  return ConvertInput(value, input.dtype);
}

StatusOr<Feeds> RequestLayout::FeedsOf(const StoredRequest& stored) const {
  GN_REQUIRE(KeysOf(stored) == tensor_keys_, "gives ", Listed(KeysOf(stored)),
             ", where the first request gives ", Listed(tensor_keys_));
  Feeds feeds;
  for (const Part& part : parts_) {
    const StatusOr<Tensor> value = ValueOf(part, stored);
    GN_RETURN_IF_ERROR(WithContext(value.status(), "input '", part.input.key, "'"));
    feeds.push_back({part.input.name, *value});
  }
  return feeds;
}

}  // namespace grapnel
