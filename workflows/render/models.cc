// Models that were inspected, optimized or reported on, and the listings.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "formats/files.h"
#include "workflows/inspect.h"
#include "workflows/make_report.h"
#include "workflows/optimize.h"
#include "workflows/render/parts.h"

namespace grapnel::workflows {
namespace {

void AddTensors(const InspectResult& result, Answer& answer) {
  const auto has_key = [](const StepTensor& tensor) { return tensor.name != tensor.tensor; };
  const bool has_keys =
      std::ranges::any_of(result.inputs, has_key) || std::ranges::any_of(result.fetches, has_key);
  Table table({"role", "type", "name", has_keys ? "tensor" : ""});
  const auto add = [&](const std::string& role, const StepTensor& tensor) {
    const PartialShape& shape = tensor.shape;
    const std::string dtype = tensor.dtype == DType::kInvalid ? "unknown" : Str(tensor.dtype);
    const std::vector dims(shape.dims().begin(), shape.dims().end());
    answer.json[role + "s"].push_back({{"name", tensor.name},
                                       {"tensor", tensor.tensor},
                                       {"dtype", dtype},
                                       {"shape", shape.has_rank() ? Json(dims) : Json()}});
    table.Add({role, Str(dtype, shape.has_rank() ? Str(shape) : " of unknown shape"), tensor.name,
               has_keys ? tensor.tensor : ""});
  };
  for (const char* key : {"inputs", "outputs", "targets"}) answer.json[key] = Json::array();
  for (const StepTensor& input : result.inputs) add("input", input);
  for (const StepTensor& fetch : result.fetches) {
    if (fetch.is_target) {
      answer.json["targets"].push_back(fetch.name);
      table.Add({"target", "", fetch.name, has_keys ? fetch.tensor : ""});
    } else {
      add("output", fetch);
    }
  }
  answer.text += table.ToLines();
}

void AddPasses(const OptimizeReport& report, Answer& answer) {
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

}  // namespace

Answer Render(const InspectResult& result, const RenderOptions& options) {
  const ModelSummary& summary = result.summary;
  const std::vector<std::string>& unsupported = result.unsupported_ops;
  Answer answer = BeginAnswer(result.assumptions, options);
  answer.json.update({{"format", Str(NameOf(result.format))},
                      {"node_count", result.node_count},
                      {"function_count", result.function_count},
                      {"tags", result.tags},
                      {"signatures", result.signatures},
                      {"parameters", summary.parameters},
                      {"parameter_bytes", summary.parameter_bytes},
                      {"flops", summary.flops},
                      {"guessed_share", summary.guessed_share}});
  answer.text += Lines("A ", NameOf(result.format), " of ", result.node_count, " nodes and ",
                       result.function_count, " functions.\n");
  if (!result.signatures.empty())
    answer.text += Lines("Signatures  ", absl::StrJoin(result.signatures, ", "), "\n");
  answer.text += Lines(
      "Parameters  ", FormatCount(summary.parameters), " (", FormatBytes(summary.parameter_bytes),
      ")\nFlops       ", FormatCount(summary.flops), " a step",
      summary.guessed_share > 0
          ? Lines("; ", FormatShare(summary.guessed_share, 1), " of the work is a guess\n")
          : "\n");
  AddTensors(result, answer);

  Table ops({">nodes", ">flops", "op type"});
  Json& op_list = answer.json["ops"] = Json::array();
  for (const OpSummary& op : summary.ops) {
    op_list.push_back({{"op", op.op}, {"nodes", op.nodes}, {"flops", op.flops}});
    ops.Add({Str(op.nodes), op.flops > 0 ? FormatCount(op.flops) : "", op.op});
  }
  answer.json["unsupported_ops"] = unsupported;
  answer.text += Lines(ops.ToLines(), "\nUnsupported ops: ",
                       unsupported.empty() ? "none" : absl::StrJoin(unsupported, ", "), "\n");
  return answer;
}

Answer Render(const std::vector<Pass>& passes, const RenderOptions&) {
  Answer answer;
  Table table({"pass", "default", "RewriterConfig field", "what it does"});
  for (const Pass& pass : passes) {
    answer.json["passes"].push_back({{"name", pass.name},
                                     {"default", pass.on_by_default},
                                     {"field", pass.field},
                                     {"description", pass.description}});
    table.Add({pass.name, pass.on_by_default ? "on" : "off", pass.field, pass.description});
  }
  answer.text = table.ToLines(/*after_blank_line=*/false);
  return answer;
}

Answer Render(const DeviceList& list, const RenderOptions&) {
  Answer answer;
  Table table({"device", "model", ">cores", ">memory", "instructions"});
  for (const LocalDevice& device : list.devices) {
    answer.json["devices"].push_back({{"name", device.name},
                                      {"type", device.type},
                                      {"model", device.model},
                                      {"cores", device.cores},
                                      {"memory_bytes", device.memory_bytes},
                                      {"instruction_set", device.instruction_set}});
    table.Add({device.name, device.model, Str(device.cores),
               FormatBytes(static_cast<double>(device.memory_bytes)), device.instruction_set});
  }
  Table catalog({"for simulate", "type", ">float32", ">memory", ">bandwidth", "kernels"});
  for (const CatalogDevice& device : list.catalog) {
    answer.json["catalog"].push_back({{"name", device.name},
                                      {"type", device.type},
                                      {"memory_bytes", static_cast<int64_t>(device.memory_bytes)},
                                      {"fitted", device.is_fitted},
                                      {"source", device.source}});
    catalog.Add({device.name, device.type, FormatCount(device.gflops * 1e9) + "FLOP/s",
                 FormatBytes(device.memory_bytes), Str(device.gigabytes_per_second, " GB/s"),
                 device.is_fitted ? "fitted to measurements" : "not fitted"});
  }
  answer.text = table.ToLines(/*after_blank_line=*/false) + catalog.ToLines();
  return answer;
}

Answer Render(const OptimizeResult& result, const RenderOptions& options) {
  const OptimizeReport& report = result.report;
  Answer answer = BeginAnswer(result.assumptions, options);
  if (!result.output.empty()) {
    answer.json["output"] = AbsolutePath(result.output);
    answer.text += Lines("Wrote ", result.output, ", a ", NameOf(result.format), ".\n");
  }
  answer.json["nodes_before"] = report.nodes_before;
  answer.json["nodes_after"] = report.nodes_after;
  answer.json["optimize_time_us"] = report.seconds * 1e6;
  answer.json["notes"] = Json::array();
  answer.text +=
      Lines("The step ran ", report.nodes_before, " nodes and now runs ", report.nodes_after,
            ". The passes took ", FormatMicros(report.seconds * 1e6), ".\n");
  for (const std::string& note : result.notes) {
    answer.json["notes"].push_back(options.wording.Prose(note));
    answer.text += Lines(options.wording.Prose(note), "\n");
  }
  Comparison all;
  for (const LoaderCheck& check : result.checks) {
    all.Merge(check.outputs);
    answer.json["checks"]
        .emplace_back(Json{{"loader", check.loader}})
        .update(ToJson(check.outputs));
    answer.text += Lines("In TensorFlow, with the loader ", check.loader, ": ",
                         OutcomeText(check.outputs, "the same results"), ".\n");
  }
  if (!result.checks.empty()) answer.json.update(ToJson(all));
  if (!result.passed()) answer.text += "Nothing was written.\n";
  AddPasses(report, answer);
  if (!result.explained.empty()) AddExplanations(report, result.explained, answer);
  return answer;
}

Answer Render(const ReportResult& result, const RenderOptions& options) {
  const Report& report = result.report;
  Answer answer = BeginAnswer(report.assumptions, options);
  answer.json = *result.data;
  answer.text += Lines("A step ", report.is_simulated ? "is predicted to take " : "takes ",
                       FormatMicros(report.step_micros.estimate), " in ", report.kernels, ", on ",
                       report.device, ".\n");
  std::vector<std::string> guesses;
  for (const ReportedInput& input : report.inputs) {
    if (input.is_guessed) guesses.push_back(Str(input.name, " ", input.shape));
  }
  if (!guesses.empty())
    answer.text += Lines("Guessed shapes: ", absl::StrJoin(guesses, ", "), "\n");
  for (const Advice& advice : Advise(report)) {
    answer.text += Lines("  - ", advice.title, "\n    ", advice.detail, "\n");
    if (!advice.suggestion) continue;
    answer.text += Lines("    ", options.wording.Command(*advice.suggestion), "\n");
  }
  if (const TensorFlowTrial& trial = report.tensorflow; !trial.Promised()) {
    answer.text +=
        Lines("No gain is promised for TensorFlow: ", trial.WhyNoPromise(), ".",
              trial.obstacle.empty() ? "" : " ", options.wording.Prose(trial.obstacle), "\n");
  }
  for (const std::string& omission : report.omissions) {
    answer.text += Lines(options.wording.Prose(omission), "\n");
  }
  if (!result.output.empty()) {
    answer.json["output"] = AbsolutePath(result.output);
    answer.text += Lines("Wrote ", result.output, "\n");
  }
  return answer;
}

}  // namespace grapnel::workflows
