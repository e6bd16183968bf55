#include "workflows/report/page.h"

#include <cmath>

#include "absl/strings/str_replace.h"
#include "workflows/report/load_data.h"

namespace grapnel {
namespace {

constexpr char kHtml[] =
#include "workflows/report/html.inc"
    ;
constexpr char kStyle[] =
#include "workflows/report/style.inc"
    ;
constexpr char kScript[] =
#include "workflows/report/script.inc"
    ;

// To the nanosecond, so that the file is not mostly digits.
double Rounded(double micros) { return std::round(micros * 1e3) / 1e3; }

Json TimeOf(const Interval& micros) {
  return {{"median", Rounded(micros.estimate)},
          {"low", Rounded(micros.low)},
          {"high", Rounded(micros.high)}};
}

Json DataOf(const AbResult& result) {
  const Interval& speedup = result.speedup;
  const std::optional<bool> match = result.outputs.Outcome();
  return {
      {"speedup", {{"estimate", speedup.estimate}, {"low", speedup.low}, {"high", speedup.high}}},
      {"verdict", Str(NameOf(result.verdict))},
      {"outputs_match", match ? Json(*match) : Json()}};
}

Json DataOf(const PassPrice& price) {
  Json row = {{"name", price.pass}, {"rewrites", price.rewrites}};
  if (price.result) {
    row.update(DataOf(*price.result));
  } else {
    row["verdict"] = price.rewrites == 0 ? "changes_nothing" : "not_timed";
  }
  return row;
}

Json DataOf(const Forecast& forecast) {
  return {{"device", forecast.device},
          {"step_time_us", TimeOf(forecast.micros)},
          {"peak_memory_bytes", SaturatedCount(forecast.peak_bytes)},
          {"fits", forecast.fits},
          {"bound", Str(NameOf(forecast.bound))},
          {"guessed_share", forecast.guessed_share},
          {"fitted", forecast.is_fitted}};
}

Json DataOf(const NodeProfile& node, const std::optional<Roofs>& roofs) {
  const Roofs::Side side = roofs ? roofs->SideOf(node) : Roofs::Side::kNone;
  Json row;
  row["name"] = node.origin.name;
  row["op"] = node.origin.op;
  row["time_us"] = Rounded(node.cost.micros);
  row["predicted_us"] = node.predicted ? Json(Rounded(node.predicted->total)) : Json();
  row["runs"] = node.runs;
  row["flops"] = SaturatedCount(node.flops);
  row["moved_bytes"] = SaturatedCount(node.moved_bytes);
  row["shape"] = node.shape;
  row["output_bytes"] = node.cost.output_bytes;
  row["live_bytes"] = node.live_bytes;
  row["critical"] = node.is_critical;
  row["device"] = node.cost.device;
  row["thread"] = node.thread;
  row["start_us"] = Rounded(node.start_micros);
  row["traced_us"] = Rounded(node.traced_micros);
  row["label"] = node.origin.label;
  Json& fused = row["fused"] = Json::array();
  for (const SourceNode& part : node.origin.fused) fused.push_back(part.label);
  row["bound"] = side == Roofs::Side::kNone     ? Json()
                 : side == Roofs::Side::kMemory ? Json("memory")
                                                : Json("arithmetic");
  row["inputs"] = node.inputs;
  return row;
}

Json DataOf(const ReportedInput& input) {
  return {{"name", input.name},
          {"shape", std::vector(input.shape.begin(), input.shape.end())},
          {"guessed", input.is_guessed}};
}

Json DataOf(const Rewrite& rewrite) {
  constexpr const char* kChanges[] = {"fused", "removed", "added"};
  return {{"ops", rewrite.ops},
          {"change", kChanges[rewrite.change]},
          {"nodes", rewrite.nodes},
          {"before_us", Rounded(rewrite.before_micros)},
          {"after_us", Rounded(rewrite.after_micros)},
          {"example", rewrite.example}};
}

Json DataOf(const WrittenModel& model, const Wording& wording) {
  Json row = {{"frozen", model.freezes}, {"command", wording.Command(model.command)}};
  if (!model.result) {
    row["failure"] = wording.Prose(model.failure);
    return row;
  }
  row.update(DataOf(*model.result));
  if (!model.fault_of_original.empty()) row["fault_of_original"] = model.fault_of_original;
  row["original_us"] = Rounded(model.result->a_micros);
  row["written_us"] = Rounded(model.result->b_micros);
  return row;
}

Json DataOf(const TensorFlowTrial& trial, const Wording& wording) {
  const WrittenModel* promised = trial.Promised();
  Json data = promised ? DataOf(*promised, wording)
                       : Json{{"speedup", nullptr}, {"no_promise", trial.WhyNoPromise()}};
  if (!trial.setting.empty()) data["setting"] = trial.setting;
  if (!trial.obstacle.empty()) data["obstacle"] = wording.Prose(trial.obstacle);
  return data;
}

Json DataOf(const LoadResult& result, const Wording& wording) { return LoadData(result, wording); }

Json DataOf(const CostGroup& group) {
  return {{"name", group.name},
          {"time_us", Rounded(group.micros)},
          {"nodes", group.nodes},
          {"flops", SaturatedCount(group.flops)}};
}

Json DataOf(const MemoryPeak::Live& tensor) {
  return {{"name", tensor.name}, {"bytes", SaturatedCount(tensor.bytes)}};
}

Json DataOf(const Roofs::Level& level) {
  return {{"name", level.name}, {"gigabytes_per_second", level.gigabytes_per_second}};
}

Json AdviceOn(const Report& report, const Wording& wording) {
  Json table = Json::array();
  for (const Advice& advice : Advise(report)) {
    table.push_back({{"title", advice.title},
                     {"detail", advice.detail},
                     {"command", advice.suggestion ? wording.Command(*advice.suggestion) : ""}});
  }
  return table;
}

template <typename Row, typename... Context>
Json TableOf(const std::vector<Row>& rows, const Context&... context) {
  Json table = Json::array();
  for (const Row& row : rows) table.push_back(DataOf(row, context...));
  return table;
}

}  // namespace

Json ReportData(const Report& report, const Wording& wording) {
  const StepProfile& profile = report.profile;
  Json data = {{"version", kReportVersion},
               {"model", report.model},
               {"runtime", report.runtime.name},
               {"kernels", report.kernels},
               {"device", report.device},
               {"threads", report.threads},
               {"simulated", report.is_simulated},
               {"pass_settings", report.passes},
               {"step_time_us", TimeOf(report.step_micros)},
               {"steps", report.timed_steps},
               {"peak_memory_bytes", report.peak_memory_bytes},
               {"node_time_us", Rounded(profile.node_micros)},
               {"critical_path_us", Rounded(profile.critical_micros)}};
  if (!report.runtime.version.empty()) {
    data["runtime_version"] = report.runtime.version;
    data["runtime_settings"] = report.runtime.settings;
  }
  if (report.all_passes) data.update(DataOf(*report.all_passes));
  data["tensorflow"] = DataOf(report.tensorflow, wording);
  if (report.predicted) data["predicted_us"] = TimeOf(report.predicted->micros);
  if (report.roofs) data["predicted_from"] = wording.Prose(report.predicted_from);
  if (report.roofs) data["peak_gflops"] = report.roofs->gflops;
  data["assumptions"] = wording.Prose(report.assumptions);
  data["omissions"] = wording.Prose(report.omissions);
  data["advice"] = AdviceOn(report, wording);
  data["inputs"] = TableOf(report.inputs);
  data["written_models"] = TableOf(report.tensorflow.models, wording);
  data["load"] = TableOf(report.under_load, wording);
  data["rewrites"] = TableOf(report.rewrites);
  data["passes"] = TableOf(report.pass_prices);
  data["other_devices"] = TableOf(report.other_devices);
  data["bandwidths"] = TableOf(report.roofs.value_or(Roofs()).levels);
  data["live_at_peak"] = TableOf(profile.live_at_peak);
  data["ops"] = TableOf(profile.ByOp());
  // Keys are all there before the large tables are filled: a new one copies the others' values.
  data.update({{"scopes", nullptr}, {"nodes", nullptr}});
  data["scopes"] = TableOf(profile.ByScope());
  data["nodes"] = TableOf(profile.nodes, report.roofs);
  return data;
}

std::string ReportText(const Json& data) {
  std::string text;
  for (const auto& item : data.items()) {
    text += Str(text.empty() ? "{\n" : ",\n", JsonText(item.key()), ": ");
    if (!item.value().is_array() || item.value().empty()) {
      text += JsonText(item.value());
      continue;
    }
    const char* separator = "[\n ";
    for (const Json& row : item.value()) text += std::exchange(separator, ",\n ") + JsonText(row);
    text += "\n]";
  }
  // Only "</script" and "<!--" mean anything inside the element.
  return absl::StrReplaceAll(text + "\n}\n", {{"<", "\\u003c"}});
}

std::string ReportPage(const Json& data) {
  return absl::StrReplaceAll(
      kHtml, {{"/*STYLE*/", kStyle}, {"/*SCRIPT*/", kScript}, {"/*DATA*/", ReportText(data)}});
}

}  // namespace grapnel
