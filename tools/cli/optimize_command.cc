// `optimize`.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/deadline.h"
#include "base/interrupt.h"
#include "experiments/measure.h"
#include "formats/files.h"
#include "graph/attr_text.h"
#include "kernels/cpu/cpu_kernels.h"
#include "optimizers/transforms.h"
#include "runtime/kernel_evaluator.h"
#include "session/session.h"
#include "tools/cli/answers.h"
#include "tools/cli/display.h"
#include "tools/cli/setup.h"

namespace grapnel {
namespace {

// Runs the init ops, to learn the values of the variables that the step only reads.
StatusOr<std::map<std::string, Tensor>> ValuesToFreeze(const GrapplerItem& item,
                                                       const Flags& flags) {
  Session session(item.module,
                  {.intra_op_threads = flags.threads, .allow_file_writes = flags.allow_writes});
  GN_ASSIGN_OR_RETURN(const double timeout, TimeoutOf(flags));
  const Deadline deadline(timeout > 0 ? timeout + item.expected_init_seconds : 0);
  for (const InitStep& step : item.init) {
    GN_RETURN_IF_ERROR(session.RunInit(step, deadline.cancellation()));
  }
  return session.ReadOnlyValues(item);
}

// The times of the step's own nodes: of a saved cost graph, or measured now.
StatusOr<MeasuredCosts> CostsOf(const GrapplerItem& item, const Flags& flags) {
  if (!flags.measure) return ReadCosts(flags.simulation.costs);
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<Cluster> cluster, MakeLocalCluster(flags));
  // These keep the nodes that later passes choose among, and let kernels see their weights.
  GN_ASSIGN_OR_RETURN(const PassSettings passes, PassSettings::Parse("pruning,function,constfold"));
  cluster->SetPasses(passes);
  GN_ASSIGN_OR_RETURN(
      const Measurement measurement,
      Measure(*cluster, item, {.steps = std::max(flags.steps, 1), .progress = ShowProgress}));
  MeasuredCosts costs = CostsByName(measurement.metadata.cost_graph());
  // The median of several traced steps is steadier than the last one.
  for (const NodeCost& node : measurement.nodes) costs[node.name].micros = node.micros;
  return costs;
}

Status AddCosts(BuiltItem& built, const Flags& flags, PassContext& context) {
  if (!flags.measure && flags.simulation.costs.empty()) return OkStatus();
  GN_ASSIGN_OR_RETURN(const MeasuredCosts costs, CostsOf(built.item, flags));
  bool fits = flags.measure;
  for (const auto& [name, cost] : costs) {
    context.node_micros[name] = cost.micros / std::max(cost.runs, 1.0);
    // A node of an inlined function is named after its call.
    fits |= built.item.module.graph.Find(name) != kNoNode ||
            built.item.module.graph.Find(name.substr(0, name.find('/'))) != kNoNode;
  }
  GN_REQUIRE(fits, "--costs: ", absl::StrJoin(flags.simulation.costs, ", "),
             " has no node of this model");
  built.assumptions.push_back(Str("Layout, merging and recomputation go by the measured times of ",
                                  costs.size(), " nodes."));
  return OkStatus();
}

// A GraphDef has no signatures, saver or collections, so only the step and its init ops matter.
void KeepOnlyTheStep(GrapplerItem& item, const Flags& flags, bool is_frozen) {
  item.keep.clear();
  if (is_frozen) {
    item.keep_feedable.clear();
    std::erase_if(item.init, [&](const InitStep& step) {
      return std::ranges::count(flags.inits, step.target) == 0;
    });
  }
}

StatusOr<std::pair<std::string, std::string>> SplitPair(const char* flag, const std::string& text) {
  const size_t equals = text.find('=');
  GN_REQUIRE(equals != std::string::npos, flag, " takes NAME=VALUE, not '", text, "'");
  return std::pair(text.substr(0, equals), text.substr(equals + 1));
}

// The edits that the passes profit from.
Status TransformBeforePasses(GrapplerItem& item, const Flags& flags) {
  if (flags.strip_unused) GN_RETURN_IF_ERROR(StripUnusedNodes(item));
  for (const std::string& text : flags.fixed_shapes) {
    GN_ASSIGN_OR_RETURN(const auto request, SplitPair("--fix-shape", text));
    GN_ASSIGN_OR_RETURN(const AttrValue shape,
                        ParseAttrValue(AttrKind::kShape, Str("[", request.second, "]")));
    GN_RETURN_IF_ERROR(FixInputShape(item, request.first, shape.shape()));
  }
  if (flags.remove_devices) RemoveDevices(item.module);
  return flags.remove_training_nodes ? RemoveTrainingNodes(item) : OkStatus();
}

Status TransformAfterPasses(BuiltItem& built, bool is_graph_def, const Flags& flags) {
  for (const std::string& text : flags.renames) {
    GN_REQUIRE(is_graph_def,
               "--rename is for GraphDefs; other formats name their tensors by signature");
    GN_ASSIGN_OR_RETURN(const auto names, SplitPair("--rename", text));
    GN_RETURN_IF_ERROR(RenameNode(built.item, names.first, names.second));
  }
  if (flags.weight_bits == 0) return OkStatus();
  GN_ASSIGN_OR_RETURN(const int64_t saved, ShrinkWeights(built.item, flags.weight_bits));
  built.assumptions.push_back(
      Str("Weights in ", flags.weight_bits, " bits save ", saved, " bytes."));
  return OkStatus();
}

bool StaysInMemory(const Flags& flags) { return flags.in_memory && flags.output.empty(); }

ModelFormat OutputFormat(const Model& model, const Flags& flags) {
  return StaysInMemory(flags) ? model.format : FormatForPath(flags.output);
}

// Writes the rewritten model, or hands it to a caller in this process.
Status Deliver(Model model, const GrapplerItem& item, const Flags& flags, Answer& answer) {
  GN_RETURN_IF_ERROR(CheckInterrupt());
  if (!StaysInMemory(flags)) {
    ShowProgress("writing " + flags.output);
    answer.json["output"] = AbsolutePath(flags.output);
    answer.text += Lines("Wrote ", flags.output, ", a ", NameOf(OutputFormat(model, flags)), ": ");
    return SaveModel(model, item.module, flags.output, {NamesOf(item.feeds), item.fetches});
  }
  const auto old_functions = std::exchange(model.module, item.module).functions;
  if (model.format == ModelFormat::kGraphDef) {
    // Its variables are frozen.
    model.checkpoint.clear();
    model.saver.reset();
  } else {
    // A SavedModel's object graph names functions that nothing calls.
    model.module.functions.insert(old_functions.begin(), old_functions.end());
  }
  model.stored_node_count = model.module.graph.node_count();
  answer.model = std::make_shared<const Model>(std::move(model));
  return OkStatus();
}

void AddReport(const OptimizeReport& report, Answer& answer) {
  Table table({"pass", ">time", ">nodes", "rewrites"});
  Json& passes = answer.json["passes"] = Json::array();
  for (const PassReport& pass : report.passes) {
    passes.push_back({{"name", pass.name},
                      {"time_us", pass.seconds * 1e6},
                      {"nodes_before", pass.nodes_before},
                      {"nodes_after", pass.nodes_after},
                      {"rewrites", pass.rewrites},
                      {"rolled_back", pass.rollback_reason}});
    const int change = pass.nodes_after - pass.nodes_before;
    const auto rule_text = [](std::string* text, const auto& rule) {
      *text += Str(rule.second, " ", rule.first);
    };
    table.Add({pass.name, FormatMicros(pass.seconds * 1e6),
               change ? Str(change > 0 ? "+" : "", change) : "",
               pass.rollback_reason.empty() ? absl::StrJoin(pass.rewrites, ", ", rule_text)
                                            : "rolled back: " + pass.rollback_reason});
  }
  answer.json["timed_out"] = report.timed_out;
  if (report.timed_out) answer.text += "The passes ran out of time and stopped early.\n";
  answer.text += table.ToLines();
}

void AddExplanations(const OptimizeReport& report, const std::string& node, Answer& answer) {
  Table table({"pass", "rule", "node", "outcome"});
  Json& list = answer.json["explanations"] = Json::array();
  for (const RewriteRecord& record : report.explanations) {
    list.push_back({{"pass", record.pass},
                    {"rule", record.rule},
                    {"node", record.node},
                    {"declined", record.declined}});
    table.Add({record.pass, record.rule, record.node,
               record.declined.empty() ? "applied" : "declined: " + record.declined});
  }
  answer.text += list.empty() ? Lines("\nNo rule looked at '", node, "'.\n") : table.ToLines();
}

Status CheckNodeExists(const Module& module, const std::string& name) {
  for (const auto& [function_name, function] : module.functions) {
    const std::string prefix = function_name + "/";
    if (name.starts_with(prefix) && function->body.Find(name.substr(prefix.size())) != kNoNode)
      return OkStatus();
  }
  return module.graph.ResolveNode(name).status();
}

}  // namespace

StatusOr<Answer> OptimizeCommand(const Flags& flags) {
  GN_ASSIGN_OR_RETURN(PassSettings passes, PassesOf(flags, flags.passes));
  const bool places = passes.Has("placement");  // It simulates a step, and so needs inputs.
  GN_ASSIGN_OR_RETURN(Subject subject,
                      LoadSubject(flags.model, flags, /*generate_values=*/places || flags.measure));
  GrapplerItem& item = subject.built.item;
  Model& model = subject.model;
  // So that weights go as soon as they are replaced. SaveModel may still need the functions.
  model.module.graph = Graph(model.module.graph.ops());
  passes.explain = std::string(TensorName::Parse(flags.explain).node);
  if (!flags.explain.empty()) GN_RETURN_IF_ERROR(CheckNodeExists(item.module, passes.explain));

  const std::shared_ptr<ThreadPool> pool = SharedThreadPool(flags.threads);
  const KernelEvaluator evaluator(CpuKernels(), *pool);
  PassContext context{.evaluator = &evaluator, .target = Target::kPortable};
  Machine machine;
  if (places || flags.device != "cpu") {
    GN_ASSIGN_OR_RETURN(machine, MachineOf(flags.device));
    context.machine = &machine;
    for (const Machine::Device& device : machine.devices) context.devices.push_back(device.name);
  }
  GN_RETURN_IF_ERROR(AddCosts(subject.built, flags, context));
  // A GraphDef has nowhere else to keep a checkpoint's weights.
  const bool is_graph_def = OutputFormat(model, flags) == ModelFormat::kGraphDef;
  const bool freeze = flags.freeze || (is_graph_def && !model.checkpoint.empty());
  if (freeze) {
    GN_ASSIGN_OR_RETURN(context.variable_values, ValuesToFreeze(item, flags));
    subject.built.assumptions.push_back(
        Str(context.variable_values.size(), " variables that the step only reads became constants",
            flags.freeze ? "." : ", since a GraphDef has no checkpoint."));
  }
  if (is_graph_def) KeepOnlyTheStep(item, flags, freeze);
  GN_RETURN_IF_ERROR(TransformBeforePasses(item, flags));
  GN_ASSIGN_OR_RETURN(const OptimizeReport report, Optimize(item, passes, context));
  context.variable_values.clear();
  GN_RETURN_IF_ERROR(TransformAfterPasses(subject.built, is_graph_def, flags));

  Answer answer = BeginAnswer(subject.built);
  GN_RETURN_IF_ERROR(Deliver(std::move(model), item, flags, answer));
  answer.json["nodes_before"] = report.nodes_before;
  answer.json["nodes_after"] = report.nodes_after;
  answer.json["optimize_time_us"] = report.seconds * 1e6;
  answer.text += Lines(report.nodes_before, " nodes became ", report.nodes_after, " in ",
                       FormatMicros(report.seconds * 1e6), ".\n");
  AddReport(report, answer);
  if (!flags.explain.empty()) AddExplanations(report, flags.explain, answer);
  return answer;
}

}  // namespace grapnel
