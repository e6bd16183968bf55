// Comparisons and budgets.
#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "formats/files.h"
#include "workflows/check.h"
#include "workflows/compare.h"
#include "workflows/render/parts.h"
#include "workflows/render/requests.h"
#include "workflows/report/load_data.h"

namespace grapnel::workflows {
namespace {

constexpr size_t kNodesNamed = 10;

using workflows::ToJson;

Json ToJson(const AbResult& result) {
  const Interval& speedup = result.speedup;
  Json json = {
      {"speedup", {{"estimate", speedup.estimate}, {"low", speedup.low}, {"high", speedup.high}}},
      {"verdict", Str(NameOf(result.verdict))},
      {"a_time_us", result.a_micros},
      {"b_time_us", result.b_micros},
      {"rounds", result.rounds},
      {"steps", result.steps}};
  json.update(ToJson(result.outputs));
  if (!result.fault_of_a.empty()) json["fault_of_a"] = result.fault_of_a;
  if (result.requests) json["requests"] = ToJson(*result.requests);
  return json;
}

Lines RequestsText(const AbResult& result, const char* label) {
  if (!result.requests || result.requests->total == 1) return {};
  return Lines(label, RequestsInWords(*result.requests), "; the speed-up is of their total time\n");
}

std::string SpeedupText(const Interval& speedup) {
  return Str(FormatRatio(speedup.estimate), " (", FormatRatio(speedup.low), " to ",
             FormatRatio(speedup.high), ")");
}

std::string VerdictText(const AbResult& result) {
  return Str(result.verdict == Verdict::kNoDifference ? "no difference" : NameOf(result.verdict),
             result.outputs.differs() ? ", outputs differ" : "");
}

Lines FaultText(const AbResult& result, const char* side) {
  if (result.fault_of_a.empty()) return {};
  return Lines("With Grappler, TensorFlow computes ", side, " wrongly: ", result.fault_of_a,
               ". So results were compared with those that it gives without Grappler.\n");
}

void AddPrices(const std::vector<PassPrice>& prices, Answer& answer) {
  Table table({"pass", ">rewrites", "speed-up over the others alone", "verdict"});
  Json& list = answer.json["passes"] = Json::array();
  for (const PassPrice& price : prices) {
    Json& entry = list.emplace_back(Json{{"name", price.pass}, {"rewrites", price.rewrites}});
    if (!price.result) {
      const Comparison not_run{.obstacle = "the pass changes nothing"};
      entry.update(ToJson(AbResult{.speedup = {1, 1, 1}, .outputs = not_run}));
      table.Add({price.pass, "0", "", "changes nothing"});
      continue;
    }
    entry.update(ToJson(*price.result));
    table.Add({price.pass, Str(price.rewrites), SpeedupText(price.result->speedup),
               VerdictText(*price.result)});
    if (price.result->outputs.differs()) answer.json.update(ToJson(price.result->outputs));
  }
  answer.text += table.ToLines();
}

std::string FormatCost(Metric metric, double cost) {
  if (metric == Metric::kTime) return FormatMicros(cost);
  if (metric == Metric::kMemory) return FormatBytes(cost);
  return metric == Metric::kFlops ? FormatCount(cost) : absl::StrFormat("%.0f", cost);
}

void AddCulprits(const Culprits& culprits, Answer& answer) {
  const auto& [metric, grew, nodes] = culprits;
  if (nodes.empty()) return;
  Table table(grew ? std::vector<std::string>{">before", ">now", "node"}
                   : std::vector<std::string>{Str(">", NameOf(metric)), "node"});
  for (size_t i = 0; i < std::min(nodes.size(), kNodesNamed); ++i) {
    const Growth& node = nodes[i];
    std::vector<std::string> row = {FormatCost(metric, node.now), node.name};
    if (grew) row.insert(row.begin(), node.before > 0 ? FormatCost(metric, node.before) : "new");
    table.Add(std::move(row));
    answer.json["culprits"].push_back({{"budget", NameOf(metric)},
                                       {"node", node.name},
                                       {"before", grew ? Json(node.before) : Json()},
                                       {"now", node.now}});
  }
  answer.text += Lines(grew ? "The nodes that grew" : "The costliest nodes",
                       nodes.size() > kNodesNamed ? Str(" (of ", nodes.size(), ")") : "", ":",
                       table.ToLines());
}

void AddBudgets(const CheckResult& result, const Wording& wording, Answer& answer) {
  Table table({"budget", ">now", ">limit", "result", "set by"});
  Json& list = answer.json["budgets"] = Json::array();
  for (const Metric metric : kMetrics) {
    const double total = CostOf(result.costs, metric).total;
    for (const BudgetOutcome& budget : result.budgets) {
      if (budget.metric != metric) continue;
      const std::string set_by = wording.Prose(budget.set_by);
      table.Add({NameOf(metric), FormatCost(metric, total), FormatCost(metric, budget.limit),
                 budget.passed ? "ok" : "OVER", set_by});
      list.push_back({{"budget", NameOf(metric)},
                      {"now", total},
                      {"limit", budget.limit},
                      {"passed", budget.passed},
                      {"set_by", set_by}});
    }
    if (std::ranges::count(result.budgets, metric, &BudgetOutcome::metric) == 0) {
      table.Add({NameOf(metric), FormatCost(metric, total), "", "", ""});
    }
  }
  for (const LoadOutcome& load : result.loads) {
    const std::string set_by = wording.Prose(Str("`max_p99`, at ", load.result.load.ToString()));
    const double p99 = load.result.latency.p99;
    const char* failure = p99 > load.max_p99 ? "OVER" : "FAILED";
    table.Add({"p99", FormatMicros(p99), FormatMicros(load.max_p99), load.passed ? "ok" : failure,
               set_by});
    list.push_back({{"budget", "p99"},
                    {"now", p99},
                    {"limit", load.max_p99},
                    {"passed", load.passed},
                    {"set_by", set_by}});
  }
  answer.text += table.ToLines(/*after_blank_line=*/false);
  for (const LoadOutcome& load : result.loads) {
    answer.json["loads"].push_back(LoadData(load.result, wording));
    answer.text += LoadRemarks(load.result, load.result.load.ToString() + ": ", wording);
  }
}

// `runtime` is B's, as the verdict is.
Answer BeginAbAnswer(const AbTestResult& result, const RenderOptions& options) {
  const RuntimeInfo &a = result.test.a_runtime, &b = result.test.b_runtime;
  if (a == b) return BeginAnswer(result.assumptions, b, options);
  Answer answer = BeginAnswer(result.assumptions, options);
  AddRuntimeKeys(b, "", answer.json);
  AddRuntimeKeys(a, "a_", answer.json);
  answer.text += Lines("A's runtime: ", a.ToString(), "\nB's runtime: ", b.ToString(), "\n");
  return answer;
}

}  // namespace

Answer Render(const AbTestResult& result, const RenderOptions& options) {
  const AbResult& test = result.test;
  Answer answer = BeginAbAnswer(result, options);
  answer.json.update(ToJson(test));
  const bool is_narrow = result.a.peak_memory_bytes && result.b.peak_memory_bytes;
  // The layers that a budget spares are too many for a table, and are named above.
  constexpr size_t kWidest = 60;
  std::string b_passes = result.b.passes;
  if (is_narrow && b_passes.size() > kWidest) b_passes = b_passes.substr(0, kWidest) + "...";
  Table sides({"side", ">step time", "passes", "model"});
  sides.Add({"A", FormatMicros(test.a_micros), result.a.passes, result.a.model});
  sides.Add({"B", FormatMicros(test.b_micros), b_passes, result.b.model});
  answer.text +=
      Lines("Verdict on B  ", VerdictText(test), "\nSpeed-up      ", SpeedupText(test.speedup),
            ", a 95% interval from ", test.steps, " steps a side in ", test.rounds, " rounds\n",
            RequestsText(test, "Timed on      "), "Outputs       ",
            OutcomeText(test.outputs, is_narrow ? "within the allowed error" : "match"), "\n");
  if (is_narrow) {
    answer.json["a_peak_memory_bytes"] = *result.a.peak_memory_bytes;
    answer.json["b_peak_memory_bytes"] = *result.b.peak_memory_bytes;
    answer.json["b_passes"] = result.b.passes;
    answer.text += Lines("Peak memory   ", FormatBytes(*result.b.peak_memory_bytes),
                         ", against A's ", FormatBytes(*result.a.peak_memory_bytes), "\n");
  }
  answer.text += sides.ToLines();
  answer.text += FaultText(test, "A");
  if (test.outputs.accuracy) AddAccuracy(*test.outputs.accuracy, "B against A", answer);
  if (result.slowdown) answer.json["too_slow"] = result.slowdown->culprits.has_value();
  if (result.slowdown && result.slowdown->culprits) {
    answer.text +=
        Lines("\nOver the time budget: B takes ", FormatShare(1 / test.speedup.estimate - 1, 1),
              " longer than A, where ", options.wording.Prose("`max_slowdown`"), " allows ",
              result.slowdown->allowed_percent, "%.\n");
    AddCulprits(*result.slowdown->culprits, answer);
  }
  if (result.prices) AddPrices(*result.prices, answer);
  return answer;
}

Answer Render(const VerifyResult& result, const RenderOptions& options) {
  const grapnel::VerifyResult& found = result.verification;
  Answer answer = BeginAnswer(result.assumptions, result.runtime, options);
  answer.json.update(ToJson(found.outputs));
  for (const RewrittenGraph& graph : found.graphs) answer.json["graphs"].push_back(graph.name);
  // That graph comes last, and so does its one trial.
  const bool is_narrow = !found.graphs.empty() && found.graphs.back().name == std::string("narrow");
  if (const std::optional<RewriteRecord>& culprit = found.culprit) {
    const RewrittenGraph& graph = found.graphs.back();
    answer.json["culprit"] = {{"graph", graph.name},
                              {"pass", culprit->pass},
                              {"rule", culprit->rule},
                              {"node", culprit->node}};
    answer.text +=
        Lines("Results differ in ", options.wording.Prose(graph.description),
              culprit->rule.empty() ? ""
                                    : Str(", from rule '", culprit->rule, "' of pass '",
                                          culprit->pass, "' on, at node '", culprit->node, "'"),
              ".\n");
  } else if (found.outputs.match()) {
    answer.text += "The passes keep the results, in\n";
    for (const RewrittenGraph& graph : found.graphs)
      answer.text += Lines("  ", options.wording.Prose(graph.description), "\n");
    if (is_narrow) answer.text += "The last keeps them only within the allowed error.\n";
    const std::string omission = found.outputs.Omission();
    if (!omission.empty()) answer.text += Lines("But ", omission, " on every input.\n");
  } else {
    answer.text += Lines(
        "Nothing is verified: ", found.outputs.Omission(),
        options.wording.Prose(". `fetches` names other outputs, and `inputs` gives other inputs."),
        "\n");
  }
  Table table({"inputs", ">largest error", "result"});
  for (const InputTrial& trial : found.trials) {
    answer.json["trials"].push_back({{"inputs", trial.inputs},
                                     {"skipped", trial.skipped},
                                     {"compared", trial.outputs.Outcome().has_value()},
                                     {"relative_error", trial.outputs.relative_error},
                                     {"difference", trial.outputs.difference}});
    table.Add({trial.inputs, trial.outputs.Outcome() ? Str(trial.outputs.relative_error) : "",
               trial.skipped
                   ? "skipped: the plain graph fails"
                   : OutcomeText(trial.outputs, is_narrow && &trial == &found.trials.back()
                                                    ? "within the allowed error"
                                                    : "the same")});
  }
  answer.text += table.ToLines();
  if (found.outputs.accuracy) {
    AddAccuracy(*found.outputs.accuracy, options.wording.Prose(found.accuracy_of->description),
                answer);
  }
  return answer;
}

Answer Render(const TuneResult& result, const RenderOptions& options) {
  const grapnel::TuneResult& search = result.search;
  Answer answer = BeginAnswer(result.assumptions, result.runtime, options);
  answer.json["passes"] = search.best.ToString();
  answer.json["untried"] = search.untried;
  answer.text += Lines("Best: ",
                       options.wording.Prose(Str("`passes=", search.best.ToString(), "`",
                                                 result.freezes ? " `freeze`" : "")),
                       "\n");
  if (result.gain) {
    answer.json["gain"] = ToJson(*result.gain);
    answer.text +=
        Lines("The search's winner against the model as given: ", SpeedupText(result.gain->speedup),
              ", ", VerdictText(*result.gain), ".\n");
    answer.text += FaultText(*result.gain, "the model as given");
  }
  if (result.written) {
    const Json written = answer.json["written"] = Render(*result.written, options).json;
    answer.text +=
        result.passed()
            ? Lines("Wrote ", result.written->output, ", which TensorFlow verified.\n")
            : Lines("Nothing was written, as TensorFlow did not verify it: ",
                    written.value("difference", ""), written.value("not_compared", ""), "\n");
  }
  if (!search.trials.empty() && !search.trials[0].result.outputs.Outcome()) {
    answer.text +=
        Lines("No change can be kept, since ", search.trials[0].result.outputs.Omission(), ".\n");
  }
  if (!search.trials.empty())
    answer.text += RequestsText(search.trials[0].result, "The first trial timed ");
  if (!search.untried.empty())
    answer.text += Lines("No time was left for ", absl::StrJoin(search.untried, "; "), ".\n");
  Table table({"change", "speed-up", "verdict", "kept"});
  Json& trials = answer.json["trials"] = Json::array();
  for (const TuneTrial& trial : search.trials) {
    trials.emplace_back(Json{{"change", trial.change}, {"kept", trial.kept}})
        .update(ToJson(trial.result));
    table.Add({trial.change, SpeedupText(trial.result.speedup), VerdictText(trial.result),
               trial.kept ? "yes" : "no"});
  }
  answer.text += table.ToLines();
  return answer;
}

Answer Render(const CheckResult& result, const RenderOptions& options) {
  const StepCosts& costs = result.costs;
  Answer answer = BeginAnswer(result.assumptions, result.runtime, options);
  answer.json["simulated"] = costs.is_simulated;
  answer.text += Lines(costs.is_simulated ? "Simulated for " : "Measured on ",
                       costs.setup.at("hardware"), ":\n");
  AddBudgets(result, options.wording, answer);
  answer.json["culprits"] = Json::array();
  for (const Culprits& culprits : result.culprits) {
    const Metric metric = culprits.metric;
    const BudgetOutcome& budget = *std::ranges::find_if(
        result.budgets, [&](const BudgetOutcome& b) { return b.metric == metric && !b.passed; });
    answer.text += Lines("\nOver the ", NameOf(metric),
                         " budget: ", FormatCost(metric, CostOf(costs, metric).total), ", where ",
                         options.wording.Prose(budget.set_by), " allows ",
                         FormatCost(metric, budget.limit), ".\n");
    AddCulprits(culprits, answer);
  }
  answer.json["passed"] = result.passed();
  if (result.setup_changes) {
    Json& notes = answer.json["notes"] = Json::array();
    for (const SetupChange& change : *result.setup_changes) {
      notes.push_back(change.description);
      answer.text += Lines("\n", change.description, "\n");
    }
  }
  if (!result.written_baseline.empty()) {
    answer.json["output"] = AbsolutePath(result.written_baseline);
    answer.text += Lines("\nWrote ", result.written_baseline, "\n");
  }
  return answer;
}

}  // namespace grapnel::workflows
