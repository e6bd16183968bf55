#include "workflows/rewrite_model.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/deadline.h"
#include "engine/compile.h"
#include "formats/model_files.h"
#include "grappler/request_set.h"
#include "optimizers/narrow_weights.h"
#include "optimizers/stored_state.h"
#include "optimizers/transforms.h"
#include "session/session.h"
#include "workflows/change_notes.h"
#include "workflows/display/format.h"

namespace grapnel::workflows {
namespace {

// Runs the init ops, to learn the values of these variables.
StatusOr<std::map<std::string, Tensor>> ValuesOfVariables(std::vector<std::string> names,
                                                          GrapplerItem item, const Setup& setup) {
  const RuntimeOptions& runtime = setup.scenario().runtime;
  Session session(item.module, {.intra_op_threads = runtime.threads,
                                .allow_file_writes = runtime.allow_file_writes});
  const double timeout = setup.timeout_seconds();
  const Deadline deadline(timeout > 0 ? timeout + item.expected_init_seconds : 0);
  for (const InitStep& step : item.init) {
    GN_RETURN_IF_ERROR(session.RunInit(step, deadline.cancellation()));
  }
  item.fetches = std::move(names);
  item.queue_runners.clear();
  return session.ReadOnlyValues(item);
}

// The times of the step's own nodes.
StatusOr<MeasuredCosts> MeasureCosts(const GrapplerItem& item, const Setup& setup) {
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<Cluster> cluster, setup.NewCluster());
  // These keep the nodes that later passes choose among, and let kernels see their weights.
  GN_ASSIGN_OR_RETURN(const PassSettings passes, PassSettings::Parse("pruning,function,constfold"));
  cluster->SetPasses(passes);
  const Scenario& scenario = setup.scenario();
  // Enough to find a request of middling cost, whose nodes are then traced.
  constexpr int64_t kRequestSteps = 9;
  const int least_steps = item.requests ? std::min(item.requests->size(), kRequestSteps) : 1;
  const MeasureOptions options{
      .steps = scenario.timing.steps > 0 ? scenario.timing.steps : least_steps,
      .progress = scenario.progress};
  GN_ASSIGN_OR_RETURN(const Measurement measurement, grapnel::Measure(*cluster, item, options));
  MeasuredCosts costs = CostsByName(measurement.profile.cost_graph);
  // The median of several traced steps is steadier than the last one.
  for (const NodeCost& node : measurement.nodes) costs[node.name].micros = node.micros;
  return costs;
}

Status AddCosts(BuiltItem& built, const OptimizeRequest& request, const Setup& setup,
                CompileOptions& options) {
  if (!request.measure && request.costs.empty()) return OkStatus();
  GN_ASSIGN_OR_RETURN(options.costs,
                      request.measure ? MeasureCosts(built.item, setup) : ReadCosts(request.costs));
  bool fits = request.measure;
  for (const auto& [name, cost] : options.costs) {
    // A node of an inlined function is named after its call.
    fits |= built.item.module.graph.Find(name) != kNoNode ||
            built.item.module.graph.Find(name.substr(0, name.find('/'))) != kNoNode;
  }
  GN_REQUIRE(fits, "`costs`: ", absl::StrJoin(request.costs, ", "), " has no node of this model");
  built.assumptions.push_back(Str("Layout, merging and recomputation go by the measured times of ",
                                  options.costs.size(), " nodes."));
  return OkStatus();
}

// Leaves the largest values out, where the graph could not hold them all. Gives how many.
StatusOr<int> DropOversized(VariableValues& values, bool are_narrowed) {
  std::vector<int64_t> bytes;
  bytes.reserve(values.size());
  for (const auto& [name, value] : values) bytes.push_back(value.byte_size());
  GN_ASSIGN_OR_RETURN(const std::vector<bool> fits, WeightsThatFit(bytes, are_narrowed));
  size_t index = 0;
  return static_cast<int>(std::erase_if(values, [&](const auto&) { return !fits[index++]; }));
}

class ModelRewriter {
 public:
  ModelRewriter(Subject& subject, const OptimizeRequest& request, const Setup& setup,
                OptimizeResult& result)
      : model_(subject.model),
        built_(subject.built),
        item_(built_.item),
        request_(request),
        transforms_(request.transforms),
        setup_(setup),
        result_(result),
        format_(result.format) {}

  Status Run(const PassSettings& passes) {
    GN_RETURN_IF_ERROR(SetOptions(passes));
    const int nodes_before = CountStepNodes(item_);
    std::optional<ObjectGraph> objects;
    if (format_ == ModelFormat::kSavedModel) {
      GN_ASSIGN_OR_RETURN(objects, ReadObjectGraph(model_));
    }
    const bool has_entry_points = objects && FindEntryPoints(model_, *objects, item_);
    GN_RETURN_IF_ERROR(CheckTransforms(has_entry_points));
    GN_RETURN_IF_ERROR(has_entry_points ? RewriteFunctions(*std::move(objects))
                                        : RewriteMainGraph());
    GN_REQUIRE(transforms_.weight_bits == 0 || changes_.narrowed_bytes > 0,
               "`weight_bits` would not shrink this model: it has no float32 constant or frozen ",
               "variable of 1,024 elements or more");
    for (const auto& [from, to] : transforms_.renames)
      GN_RETURN_IF_ERROR(RenameNode(item_, from, to));

    result_.report = std::move(changes_.report);
    result_.report.nodes_before = nodes_before;
    result_.report.nodes_after = CountStepNodes(item_);
    AddNotes();
    return OkStatus();
  }

 private:
  bool is_graph_def() const { return format_ == ModelFormat::kGraphDef; }
  // A GraphDef has nowhere else to keep a checkpoint's weights.
  bool freezes() const {
    return transforms_.freeze || (is_graph_def() && !model_.checkpoint.empty());
  }

  Status SetOptions(const PassSettings& passes) {
    const Scenario& scenario = setup_.scenario();
    compiling_ = {.target = Target::kPortable, .threads = scenario.runtime.threads};
    if (passes.Has("placement") || scenario.cluster.device != "cpu") {
      GN_ASSIGN_OR_RETURN(Machine machine, MachineOf(scenario.cluster.device));
      compiling_.target = Target(Target::kPortable, std::move(machine));
    }
    compiling_.is_edited = transforms_.strip_unused || transforms_.remove_training_nodes ||
                           !transforms_.fix_shapes.empty();
    const auto compile = [this](GrapplerItem& item, const PassSettings& settings,
                                const VariableValues& values) {
      CompileOptions options = compiling_;
      options.passes = settings;
      options.variable_values = values;
      return Compile(item, options);
    };
    options_ = {.compile = compile,
                .passes = passes,
                .freeze = transforms_.freeze,
                .remove_training_nodes = transforms_.remove_training_nodes,
                .weight_bits = transforms_.weight_bits};
    return AddCosts(built_, request_, setup_, compiling_);
  }

  Status CheckTransforms(bool has_entry_points) {
    GN_REQUIRE(transforms_.renames.empty() || is_graph_def(),
               "`rename` is for GraphDefs; other formats name their tensors by signature");
    const bool has_objects = format_ == ModelFormat::kSavedModel && HasObjectGraph(model_);
    if (has_objects && !has_entry_points) {
      constexpr const char* kWhy =
          "its signatures do not just call its objects' functions, or it has several MetaGraphs";
      GN_REQUIRE(!transforms_.freeze && transforms_.weight_bits == 0, model_.path,
                 ": tf.saved_model.load would keep the old weights, since ", kWhy,
                 "; start from the model that TensorFlow saved, or write a GraphDef");
      result_.notes.push_back(Str("Only a session runs the rewritten graph, since ", kWhy, "."));
    }
    if (transforms_.weight_bits == 0 || is_graph_def()) return OkStatus();
    const bool has_stored_weights =
        !model_.checkpoint.empty() && !PlanFreezing(model_, item_, format_).variables.empty();
    GN_REQUIRE(transforms_.freeze || !(has_objects || has_stored_weights),
               "`weight_bits` needs `freeze` for this model: a variable cannot be stored in fewer ",
               "bits than it has");
    GN_REQUIRE(!has_stored_weights || has_objects || ShrinksCheckpoint(),
               "`weight_bits` would not shrink this model, since its checkpoint keeps the weights ",
               "too; write a GraphDef, or a SavedModel of one MetaGraph");
    return OkStatus();
  }

  bool ShrinksCheckpoint() const {
    return format_ == ModelFormat::kSavedModel && CanShrinkCheckpoint(model_, item_);
  }

  // The edits that the passes profit from, but for removing training nodes.
  Status TransformBeforePasses() {
    if (transforms_.strip_unused) GN_RETURN_IF_ERROR(StripUnusedNodes(item_));
    if (!is_graph_def() && HasObjectGraph(model_)) {
      item_.module.functions.insert(model_.module.functions.begin(), model_.module.functions.end());
    }
    for (const auto& [input, shape] : transforms_.fix_shapes) {
      const auto key = std::ranges::find(built_.feed_labels, input);
      const bool is_key = key != built_.feed_labels.end();
      GN_RETURN_IF_ERROR(FixInputShape(
          item_, is_key ? item_.feeds[key - built_.feed_labels.begin()].name : input, shape));
    }
    if (transforms_.remove_devices) RemoveDevices(item_.module);
    return OkStatus();
  }

  Status RewriteFunctions(ObjectGraph objects) {
    GN_RETURN_IF_ERROR(TransformBeforePasses());
    model_.module = Module(model_.module.graph.ops());
    model_.module.readable_files = item_.module.readable_files;
    GN_RETURN_IF_ERROR(NarrowSignatureFunctions(objects, item_.module));
    std::optional<std::vector<EntryPoint>> entries = FindEntryPoints(model_, objects, item_);
    GN_REQUIRE(entries,
               "`strip_unused` would cut a signature off from its function; write a GraphDef");
    GN_ASSIGN_OR_RETURN(changes_, RewriteEntryPoints(options_, std::move(objects),
                                                     *std::move(entries), model_, item_));
    if (transforms_.freeze) NoteFrozen(changes_.frozen_variables, changes_.written_variables);
    return OkStatus();
  }

  Status RewriteMainGraph() {
    if (format_ == ModelFormat::kSavedModel && model_.format != format_) {
      GN_RETURN_IF_ERROR(GiveMainOp(model_, item_));
    }
    VariableValues values;
    if (freezes()) GN_RETURN_IF_ERROR(FindFrozenValues(values));
    GraphDefState state;
    if (is_graph_def()) {
      GN_ASSIGN_OR_RETURN(
          state, GraphDefState::KeepOnlyTheStep(values, model_, transforms_.strip_unused, item_));
    }
    model_.module.graph = Graph(model_.module.graph.ops());  // SaveModel may need the functions.
    GN_RETURN_IF_ERROR(TransformBeforePasses());
    if (transforms_.remove_training_nodes) GN_RETURN_IF_ERROR(RemoveTrainingNodes(item_));
    if (format_ == ModelFormat::kSavedModel && transforms_.freeze) {
      const int oversized = changes_.oversized_variables;
      GN_ASSIGN_OR_RETURN(changes_, FreezeMainGraph(options_, std::move(values), model_, item_));
      changes_.oversized_variables = oversized;
      model_.module.functions.clear();
      return OkStatus();
    }
    if (!is_graph_def() && !transforms_.freeze && !transforms_.strip_unused &&
        !transforms_.remove_training_nodes) {
      compiling_.control_flow_tensors = model_.control_flow_tensors;
    }
    GN_ASSIGN_OR_RETURN(changes_.report, options_.compile(item_, options_.passes, values));
    values.clear();
    GN_RETURN_IF_ERROR(state.CheckNothingIsLost(item_));
    if (transforms_.weight_bits == 0) return OkStatus();
    Module& module = item_.module;
    GN_ASSIGN_OR_RETURN(
        changes_.narrowed_bytes,
        NarrowWeights({transforms_.weight_bits, format_ == ModelFormat::kSavedModel},
                      FunctionsReachedFrom(module, CalleesOf(module.graph)),
                      /*with_main_graph=*/true, module));
    return OkStatus();
  }

  Status FindFrozenValues(VariableValues& values) {
    const FreezingPlan plan = PlanFreezing(model_, item_, format_);
    GN_ASSIGN_OR_RETURN(values, ValuesOfVariables(plan.variables, item_, setup_));
    if (!is_graph_def()) {
      GN_ASSIGN_OR_RETURN(changes_.oversized_variables,
                          DropOversized(values, transforms_.weight_bits != 0));
    }
    NoteFrozen(static_cast<int>(values.size()), plan.written_elsewhere);
    if (is_graph_def()) return OkStatus();
    GN_ASSIGN_OR_RETURN(const std::vector<std::string> dropped,
                        DropUpdatesOf(values, model_, item_));
    if (!dropped.empty()) {
      result_.notes.push_back(Str(dropped.size(), " ops that update frozen variables, such as '",
                                  dropped[0], "', are left out of the collections."));
    }
    if (!values.empty() && !model_.checkpoint.empty() && !ShrinksCheckpoint()) {
      result_.notes.emplace_back(
          "The checkpoint keeps the frozen variables too. They are taken out only for a SavedModel "
          "of one MetaGraph, with a version 2 checkpoint.");
    }
    return OkStatus();
  }

  void NoteFrozen(int frozen, int written) {
    built_.assumptions.push_back(
        Str(frozen, " variables that the step only reads became constants",
            transforms_.freeze ? "." : ", since a GraphDef has no checkpoint."));
    if (written > 0) {
      built_.assumptions.push_back(
          Str(written, " more stay variables, since a signature or the loader writes them."));
    }
  }

  void AddNotes() {
    std::vector<std::string>& notes = result_.notes;
    std::ranges::move(NotesOn(changes_, options_), std::back_inserter(notes));
    if (format_ == ModelFormat::kSavedModel && LosesKerasMetadata(model_)) {
      notes.emplace_back("Removed keras_metadata.pb; load the model with tf.saved_model.load.");
    }
    if (transforms_.weight_bits != 0) {
      notes.push_back(Str("Weights in ", transforms_.weight_bits, " bits save ",
                          FormatBytes(static_cast<double>(changes_.narrowed_bytes)), "."));
    }
    if (freezes() || model_.checkpoint.empty()) return;
    const std::vector<std::string> variables = PlanFreezing(model_, item_, format_).variables;
    if (variables.empty()) return;
    // A step that cannot be counted is written all the same.
    if (const auto work = CountWorkOnWeights(item_, {variables.begin(), variables.end()});
        work.ok()) {
      notes.push_back(NoteOnFreezing(*work, result_.report.nodes_after));
    }
  }

  Model& model_;
  BuiltItem& built_;
  GrapplerItem& item_;
  const OptimizeRequest& request_;
  const Transforms& transforms_;
  const Setup& setup_;
  OptimizeResult& result_;
  const ModelFormat format_;
  CompileOptions compiling_;
  SavedModelOptions options_;
  SavedModelChanges changes_;
};

}  // namespace

Status RewriteModel(Subject& subject, const PassSettings& passes, const OptimizeRequest& request,
                    const Setup& setup, OptimizeResult& result) {
  return ModelRewriter(subject, request, setup, result).Run(passes);
}

}  // namespace grapnel::workflows
