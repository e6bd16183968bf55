#include "grappler/item_builder.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "formats/files.h"
#include "graph/checked_names.h"
#include "graph/inlining_limit.h"
#include "graph/order.h"
#include "grappler/composite_inputs.h"
#include "grappler/convert_input.h"
#include "grappler/default_fetches.h"
#include "grappler/example_feeds.h"
#include "grappler/inlined_size.h"
#include "grappler/step_names.h"
#include "grappler/step_setup.h"

namespace grapnel {
namespace {

using Names = std::vector<std::string>;

PartialShape DeclaredShape(const Graph& graph, Value value) {
  const Node& node = graph.node(value.node);
  return node.Has(kPlaceholder) ? node.attrs["shape"_attr].shape() : PartialShape();
}

class ItemBuilder {
 public:
  ItemBuilder(const Model& model, const ItemRequest& request)
      : model_(model),
        graph_(model.module.graph),
        request_(request),
        built_{GrapplerItem(model.module)},
        item_(built_.item) {}

  StatusOr<BuiltItem> Build() && {
    GN_REQUIRE(request_.batch >= 0, "the batch size ", request_.batch, " is negative");
    GN_REQUIRE(request_.length >= 0, "the length ", request_.length, " is negative");
    GN_RETURN_IF_ERROR(ChooseSignature());
    GN_RETURN_IF_ERROR(AddFetches());
    GN_RETURN_IF_ERROR(AddGivenInputs());
    GN_RETURN_IF_ERROR(AddGivenShapes());
    GN_RETURN_IF_ERROR(CheckInlinedSize());
    GN_RETURN_IF_ERROR(AddLoaderSteps());
    GN_RETURN_IF_ERROR(AddSignatureInputs());
    AddInputPipeline();
    AddInitializers();
    GN_RETURN_IF_ERROR(AddMissingInputs());
    AddKeptNames();
    for (const Feed& feed : item_.feeds) built_.feed_labels.push_back(names_.OfInput(feed.name));
    return std::move(built_);
  }

 private:
  template <typename... Pieces>
  void Assume(const Pieces&... pieces) {
    built_.assumptions.push_back(Str(pieces...));
  }

  bool Exists(const std::string& name) const {
    return graph_.Find(TensorName::Parse(name).node) != kNoNode;
  }

  // The values that the step is fed, so far.
  std::vector<Value> Fed() const {
    std::vector<Value> fed;
    for (const auto& [value, feed] : given_) fed.push_back(value);
    for (const auto& [value, shape] : missing_) fed.push_back(value);
    return fed;
  }

  // What the step and its queue runners run.
  std::vector<bool> Needed() const {
    std::vector<NodeId> targets = targets_;
    targets.insert(targets.end(), enqueue_ops_.begin(), enqueue_ops_.end());
    return NeededNodes(graph_, fetches_, targets, Fed());
  }

  Status ChooseSignature() {
    Names names;
    for (const auto& [name, signature] : model_.signatures) names.push_back(name);
    std::string chosen = request_.signature;
    if (chosen.empty()) {
      if (names.empty()) return OkStatus();
      chosen = model_.signatures.contains("serving_default") ? "serving_default" : names.front();
      if (request_.fetches.empty()) {
        Assume("The signature is '", chosen, "'",
               names.size() > 1 ? Str("; `signature` chooses among ", ListNames(names), ".") : ".");
      }
    }
    const auto found = model_.signatures.find(chosen);
    if (found == model_.signatures.end()) {
      return NotFound("the model has no signature '", chosen, "'; it has ",
                      names.empty() ? "none" : ListNames(names));
    }
    signature_ = found->second;
    return OkStatus();
  }

  StatusOr<Names> ChooseFetches() {
    Names names = request_.fetches;
    if (!names.empty()) return names;
    for (const char* key : {"train_op", "outputs"}) {
      const auto found = model_.collections.find(key);
      if (found == model_.collections.end()) continue;
      Assume("The step runs ", ListNames(found->second), ", from the collection '", key, "'.");
      return found->second;
    }
    GN_ASSIGN_OR_RETURN(names, DefaultFetches(graph_));
    Assume("The outputs are ", ListNames(names), ", where the graph ends; `fetches` names others.");
    return names;
  }

  Status AddFetches() {
    if (request_.fetches.empty() && !signature_.outputs.empty()) {
      for (const SignatureTensor& output : signature_.outputs) {
        built_.fetch_labels.push_back(output.key);
        item_.fetches.push_back(output.name);
      }
    } else {
      GN_ASSIGN_OR_RETURN(built_.fetch_labels, ChooseFetches());
      for (const std::string& label : built_.fetch_labels) {
        GN_ASSIGN_OR_RETURN(item_.fetches.emplace_back(), names_.ResolveFetch(label));
      }
    }
    for (const std::string& name : item_.fetches) {
      const StatusOr<NodeId> id = graph_.ResolveNode(name);
      GN_RETURN_IF_ERROR(WithContext(id.status(), "fetch '", name, "'"));
      const bool is_bare = TensorName::Parse(name).port == TensorName::kNoPort;
      if (absl::StartsWith(name, "^") || (is_bare && graph_.node(*id).outputs.empty())) {
        targets_.push_back(*id);
      } else {
        GN_ASSIGN_OR_RETURN(fetches_.emplace_back(), graph_.ResolveValue(name));
      }
    }
    return OkStatus();
  }

  // Checks a shape that the user gave, and learns from it how large open dimensions are.
  Status AdoptShape(Value value, const Dims& shape) {
    const PartialShape declared = DeclaredShape(graph_, value);
    GN_REQUIRE(declared.Merge(shape).ok(), "takes the shape ", declared, ", not ",
               PartialShape(shape));
    for (int axis = 0; axis < declared.rank(); ++axis) {
      if (IsKnown(declared.dim(axis)) || !IsKnown(shape[axis])) continue;
      if (axis == 0 && !batch_) batch_ = shape[0];
      if (axis == 1) likely_length_ = shape[1];
      if (std::ranges::count(given_sizes_, shape[axis]) == 0) given_sizes_.push_back(shape[axis]);
    }
    return OkStatus();
  }

  Status AddGivenInputs() {
    for (const Feed& input : request_.inputs) {
      GN_ASSIGN_OR_RETURN(const Value value, names_.ResolveInput(input.name));
      StatusOr<Tensor> tensor = ConvertInput(input.value, graph_.dtype(value));
      const Status status = tensor.ok() ? AdoptShape(value, tensor->shape()) : tensor.status();
      GN_RETURN_IF_ERROR(WithContext(status, "input '", input.name, "'"));
      const Feed& feed = item_.feeds.emplace_back(Feed{graph_.NameOf(value), *std::move(tensor)});
      GN_REQUIRE(given_.emplace(value, feed).second, "input '", input.name, "' is given twice");
    }
    return OkStatus();
  }

  Status AddGivenShapes() {
    for (const ShapeRequest& request : request_.shapes) {
      GN_ASSIGN_OR_RETURN(const Value value, names_.ResolveInput(request.name));
      GN_RETURN_IF_ERROR(
          WithContext(AdoptShape(value, request.shape), "input '", request.name, "'"));
      const PartialShape shape = request.shape;
      const auto given = given_.find(value);
      if (given == given_.end()) {
        const StatusOr<PartialShape> merged = missing_[value].Merge(shape);
        GN_REQUIRE(merged.ok(), "`shapes` gives input '", request.name, "' both ", missing_[value],
                   " and ", shape);
        missing_[value] = *merged;
        continue;
      }
      GN_REQUIRE(shape.Accepts(given->second.value.shape()), "input '", request.name,
                 "' has the shape ", given->second.value.shape(), ", but `shapes` says ", shape);
    }
    return OkStatus();
  }

  // Refuses calls that multiply past what can run, before any analysis follows them.
  Status CheckInlinedSize() const {
    if (model_.module.functions.empty()) return OkStatus();
    const std::vector<bool> needed = Needed();
    InlinedSizes sizes(model_.module);
    double nodes = 0;
    for (const NodeId id : graph_.NodeIds()) {
      if (needed[id]) nodes += sizes.OfCallees(graph_.node(id)).smallest_branches;
      GN_REQUIRE(nodes <= kMaxInlinedNodes, graph_.node(id).Describe(),
                 ": the step's calls hold more than ", kMaxInlinedNodes,
                 " nodes once they are inlined");
    }
    return OkStatus();
  }

  Status AddInitStep(const std::string& name) {
    const StatusOr<NodeId> id = graph_.ResolveNode(name);
    GN_RETURN_IF_ERROR(WithContext(id.status(), "init op '", name, "'"));
    item_.init.push_back({graph_.node(*id).name});
    init_ops_.push_back(*id);
    return OkStatus();
  }

  // A SavedModel that has lost its variables can be inspected, and fails when it is run.
  std::string CheckpointToRestore() {
    if (!model_.checkpoint.empty()) {
      Assume("Variables are restored from ", model_.checkpoint, ".");
      return model_.checkpoint;
    }
    const std::vector<bool> needed = Needed();
    const auto is_needed_variable = [&](NodeId id) {
      return needed[id] && graph_.node(id).Has(kVariable);
    };
    if (model_.format != ModelFormat::kSavedModel || !request_.generate_values ||
        std::ranges::none_of(graph_.NodeIds(), is_needed_variable)) {
      return "";
    }
    std::string prefix = JoinPath(model_.path, "variables/variables");
    Assume("The checkpoint ", prefix, " is missing, so the model cannot be run.");
    return prefix;
  }

  // What TensorFlow's loader runs, then what the user asked for.
  Status AddLoaderSteps() {
    for (const Asset& asset : model_.assets) {
      const StatusOr<Value> value = graph_.ResolveValue(asset.tensor);
      if (value.ok()) assets_[*value] = {graph_.NameOf(*value), Tensor::Scalar(asset.path)};
    }
    if (const std::string prefix = model_.saver ? CheckpointToRestore() : ""; !prefix.empty()) {
      // Only this step gets the prefix: a step that saves must not overwrite the checkpoint.
      GN_ASSIGN_OR_RETURN(const Value file, graph_.ResolveValue(model_.saver->filename_tensor));
      GN_RETURN_IF_ERROR(AddInitStep(model_.saver->restore_op));
      item_.init.back().feeds = {{graph_.NameOf(file), Tensor::Scalar(prefix)}};
      item_.expected_init_seconds = kSecondsToFillVariables;
    }
    for (const std::string& name : model_.init_ops) GN_RETURN_IF_ERROR(AddInitStep(name));
    loader_step_count_ = item_.init.size();
    for (const std::string& name : request_.inits) GN_RETURN_IF_ERROR(AddInitStep(name));
    return OkStatus();
  }

  // A signature may feed a computed tensor, such as a parser's output. That is fed where computing
  // it would take an input that is missing.
  Status AddSignatureInputs() {
    std::multimap<NodeId, Value> computed;
    for (const SignatureTensor& input : signature_.inputs) {
      const StatusOr<Value> value = graph_.ResolveValue(input.name);
      if (!value.ok() || given_.contains(*value)) continue;
      signature_shapes_[*value] = input.shape;
      if (!NeedsFeed(graph_.node(value->node))) computed.emplace(value->node, *value);
    }
    if (!request_.generate_values || computed.empty()) return OkStatus();

    GN_ASSIGN_OR_RETURN(const std::vector<NodeId> order, TopologicalOrder(graph_));
    const std::vector<bool> needed = Needed();
    std::vector<bool> lacks_input(graph_.id_limit());
    const auto lacks = [&](Value value) {
      return lacks_input[value.node] && !given_.contains(value) && !missing_.contains(value);
    };
    for (const NodeId id : order) {
      const Node& node = graph_.node(id);
      lacks_input[id] = NeedsFeed(node) || std::ranges::any_of(node.inputs, lacks) ||
                        std::ranges::any_of(node.controls, [&](NodeId c) { return lacks({c}); });
      if (!needed[id] || !lacks_input[id]) continue;
      for (auto [entry, end] = computed.equal_range(id); entry != end; ++entry) {
        missing_.emplace(entry->second, signature_shapes_[entry->second]);
      }
    }
    return OkStatus();
  }

  void AddInputPipeline() {
    InputPipeline pipeline =
        FindInputPipeline(model_, fetches_, targets_, Fed(), NeededNodes(graph_, {}, init_ops_));
    for (const StoredQueueRunner& runner : pipeline.runners) {
      item_.queue_runners.push_back(
          {runner.queue, runner.enqueue_ops, runner.close_op, runner.cancel_op});
    }
    enqueue_ops_ = std::move(pipeline.enqueue_ops);
    // A model that is written keeps its pipeline.
    if (!request_.generate_values || pipeline.cuts.empty()) return;
    Names names;
    for (const Value value : pipeline.cuts) {
      missing_.emplace(value, PartialShape());
      names.push_back(graph_.NameOf(value));
    }
    Assume("The input pipeline cannot run here, so its outputs are generated: ", ListNames(names),
           ".");
  }

  void AddInitializers() {
    const auto rounds = FindInitializers(model_, Needed(), NeededNodes(graph_, {}, init_ops_));
    if (!request_.generate_values) return KeepInitializers(rounds);
    size_t position = loader_step_count_;
    size_t count = 0;
    for (const std::vector<NodeId>& round : rounds) {
      Graph& graph = item_.module.graph;
      const std::string name =
          round.size() == 1 ? graph.node(round[0]).name : graph.UniqueName("grapnel_init");
      // It cannot fail: the name is free and the nodes exist.
      if (round.size() > 1) graph.AddNode({name, "NoOp"_op, {}, {}, round}).IgnoreError();
      item_.init.insert(item_.init.begin() + position++, {name});
      count += round.size();
      item_.expected_init_seconds = kSecondsToFillVariables;
    }
    if (count > 0)
      Assume("Variables and tables that nothing restores are initialized: ", count, ".");
  }

  // Whoever loads the written model initializes it, most often by an op that groups initializers.
  void KeepInitializers(const std::vector<std::vector<NodeId>>& rounds) {
    std::set<NodeId> kept;
    std::vector<NodeId> pending;
    for (const auto& round : rounds) pending.insert(pending.end(), round.begin(), round.end());
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (!kept.insert(id).second) continue;
      for (const Use use : graph_.control_uses(id)) {
        if (graph_.node(use.node).Is("NoOp"_op)) pending.push_back(use.node);
      }
    }
    for (const NodeId id : kept) item_.keep.push_back(graph_.node(id).name);
  }

  // The placeholders and assets among `needed` nodes.
  std::vector<Value> OpenInputs(const Graph& graph, const std::vector<bool>& needed) const {
    std::vector<Value> inputs;
    for (const NodeId id : graph.NodeIds()) {
      if (!needed[id]) continue;
      const Node& node = graph.node(id);
      const NodeId indices = IndicesOfSparseShape(graph, node);
      const bool lacks_sparse_shape =
          request_.generate_values && indices != kNoNode && !given_.contains({indices});
      if (NeedsFeed(node) || assets_.contains({id}) || lacks_sparse_shape) inputs.push_back({id});
    }
    return inputs;
  }

  Status AddMissingInputs() {
    const std::vector<bool> needed = Needed();
    std::set<Value> of_step;
    for (const auto& [value, shape] : missing_) of_step.insert(value);
    for (const Value value : OpenInputs(graph_, needed)) of_step.insert(value);
    std::set<Value> all = of_step;
    std::vector<std::vector<Value>> of_init;
    const Graph& graph = item_.module.graph;
    for (const InitStep& step : item_.init) {
      std::vector<Value> fed;
      for (const Feed& feed : step.feeds) {
        GN_ASSIGN_OR_RETURN(fed.emplace_back(), graph.ResolveValue(feed.name));
      }
      of_init.push_back(OpenInputs(graph, NeededNodes(graph, {}, {graph.Find(step.target)}, fed)));
      all.insert(of_init.back().begin(), of_init.back().end());
    }

    std::map<Value, Feed> feeds = given_;
    feeds.insert(assets_.begin(), assets_.end());
    std::erase_if(all, [&feeds](Value value) { return feeds.contains(value); });
    GN_RETURN_IF_ERROR(Generate(all, needed, feeds));
    for (const Value value : of_step) {
      if (!given_.contains(value)) item_.feeds.push_back(feeds.at(value));
    }
    std::set<Value> read_at_start;
    for (size_t i = 0; i < of_init.size(); ++i) {
      for (const Value value : of_init[i]) item_.init[i].feeds.push_back(feeds.at(value));
      read_at_start.insert(of_init[i].begin(), of_init[i].end());
    }
    if (request_.generate_values) NoteUnreadInputs(needed, read_at_start);
    return OkStatus();
  }

  void NoteUnreadInputs(const std::vector<bool>& needed, const std::set<Value>& read_at_start) {
    for (const Value value : Fed()) {
      const auto reads_it = [&](Use use) {
        return needed[use.node] && graph_.node(use.node).inputs[use.index] == value;
      };
      if (std::ranges::any_of(graph_.uses(value.node), reads_it) ||
          std::ranges::count(fetches_, value) || read_at_start.contains(value)) {
        continue;
      }
      Assume("Input '", names_.OfInput(graph_.NameOf(value)),
             "' has no effect: the step does not read it.");
    }
  }

  Status Generate(const std::set<Value>& values, const std::vector<bool>& needed,
                  std::map<Value, Feed>& feeds) {
    std::vector<MissingInput> inputs;
    for (const Value value : values) {
      const std::string name = graph_.NameOf(value);
      feeds[value] = {name};
      if (!request_.generate_values) continue;
      if (!request_.is_run && IsObject(graph_.dtype(value))) {
        Assume("Input '", names_.OfInput(name), "' is a ", graph_.dtype(value),
               " of which nothing is known, so the model cannot be run.");
        continue;
      }
      const PartialShape& stored = signature_shapes_[value];
      inputs.push_back(
          {value, missing_.contains(value) ? missing_[value] : stored, names_.KeyOfInput(name)});
      inputs.back().shape = inputs.back().shape.Merge(stored).value_or(inputs.back().shape);
    }
    if (!request_.generate_values) return OkStatus();
    const std::optional<int64_t> batch = request_.batch > 0 ? request_.batch : batch_;
    GN_ASSIGN_OR_RETURN(
        const ExampleFeeds examples,
        MakeExampleFeeds(model_.module, item_.feeds, inputs, needed,
                         {batch, request_.length, likely_length_, given_sizes_, request_.seed}));
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto& [feed, description] = examples.feeds[i];
      feeds[inputs[i].value] = feed;
      built_.generated_feeds.push_back(feed.name);
      Assume("Input '", names_.OfInput(feed.name), "' is ", description, ".");
    }
    NoteSizes(examples);
    return OkStatus();
  }

  // Of a step none of whose generated inputs has an open batch dimension.
  int64_t FixedBatch(const ExampleFeeds& examples) const {
    if (batch_) return *batch_;
    for (const Feed& feed : item_.feeds) {
      if (feed.value.rank() > 0) return feed.value.dim(0);
    }
    for (const ExampleFeed& example : examples.feeds) {
      if (example.feed.value.rank() > 0) return example.feed.value.dim(0);
    }
    return 1;
  }

  void NoteSizes(const ExampleFeeds& examples) {
    built_.batch = examples.batch > 0 ? examples.batch : FixedBatch(examples);
    built_.length = examples.length;
    if (request_.batch > 0 && request_.batch != built_.batch) {
      Assume("`batch` has no effect: no generated input has an open batch dimension.");
    }
    if (request_.length > 0 && examples.length == 0) {
      Assume("`length` has no effect: no generated input has an open dimension but its batch.");
    }
    if (request_.seed != 0 && !examples.is_random) {
      Assume("`seed` has no effect: no input has random values.");
    }
  }

  void AddKeptNames() {
    item_.keep_functions = model_.format == ModelFormat::kSavedModel;
    std::set<std::string> feedable;
    for (const auto& [name, signature] : model_.signatures) {
      for (const SignatureTensor& input : signature.inputs) feedable.insert(input.name);
    }
    for (const Asset& asset : model_.assets) feedable.insert(asset.tensor);
    if (model_.saver) feedable.insert(model_.saver->filename_tensor);
    for (const std::string& name : feedable) {
      if (graph_.ResolveValue(name).ok()) item_.keep_feedable.push_back(name);
    }
    Names names = model_.referenced_names;
    if (model_.saver)
      names.insert(names.end(), {model_.saver->save_tensor, model_.saver->restore_op});
    for (const std::string& name : names) {
      if (!Exists(name) || feedable.contains(name)) continue;
      // Some exporters write "op:0" for an op without outputs.
      const bool is_tensor = graph_.ResolveValue(name).ok();
      item_.keep.push_back(is_tensor ? name : std::string(TensorName::Parse(name).node));
    }
  }

  static constexpr double kSecondsToFillVariables = 60;

  const Model& model_;
  const Graph& graph_;
  const ItemRequest& request_;
  BuiltItem built_;
  GrapplerItem& item_;

  Signature signature_;
  const StepNames names_{graph_, signature_};
  std::vector<Value> fetches_;
  std::vector<NodeId> targets_;
  std::vector<NodeId> enqueue_ops_;
  std::vector<NodeId> init_ops_;  // The loader's and the user's.
  size_t loader_step_count_ = 0;
  std::map<Value, Feed> given_;
  std::map<Value, Feed> assets_;
  std::map<Value, PartialShape> missing_;  // To be generated, beside the needed placeholders.
  std::map<Value, PartialShape> signature_shapes_;
  std::optional<int64_t> batch_;
  int64_t likely_length_ = 0;
  Dims given_sizes_;
};

}  // namespace

StatusOr<BuiltItem> BuildItem(const Model& model, const ItemRequest& request) {
  return ItemBuilder(model, request).Build();
}

}  // namespace grapnel
