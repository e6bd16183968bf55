// The commands that review a model as a whole: on a page, or against budgets.
#include "commands/definitions.h"
#include "commands/load_command.h"
#include "workflows/check.h"
#include "workflows/make_report.h"

namespace grapnel::commands {

void DefineReport(Command& command) {
  workflows::ReportRequest& request = Bind(command, workflows::MakeReport);
  OptionTable& options = command.options;
  AddRunningScenario(command, request.scenario);
  AddOutput(options, request.output, "A page (.html), or its tables (.md, .csv, .json)").Required();
  options.Number("budget", request.budget,
                 "About how many seconds to spend (default: 20, and what TensorFlow needs)");
  options.Switch("simulate", request.scenario.cluster.simulate,
                 "Reports the step as predicted on --device");
  options
      .Text("profile", request.profile,
            "This machine's, from `calibrate` (default: a brief calibration)")
      .Excludes("simulate");
  options.Add("compare", Option::Count::kMany, "Other devices to predict for, or none",
              [&request, is_first = true](const OptionValue& devices) mutable {
                if (std::exchange(is_first, false)) request.compare.clear();
                for (const OptionValue& device : ToList(devices)) {
                  if (ToText(device) != "none") request.compare.push_back(ToText(device));
                }
                return OkStatus();
              });
  options.Integer("top", command.rendering.top, 0, kMostSteps, "How many nodes Markdown lists");
  AddTargetOptions(options, request.scenario.cluster).Excludes("simulate");

  command.finish_request = [&] {
    request.table = command.table;
    request.top = command.rendering.top;
    request.wording = command.rendering.wording;
    return OkStatus();
  };
}

void DefineCheck(Command& command) {
  static constexpr Unit kCounts[] = {{"", 1}, {"k", 1e3}, {"m", 1e6}, {"g", 1e9}, {"t", 1e12}};
  const auto count = [](const OptionValue& value) { return ToQuantity(value, kCounts); };
  workflows::CheckRequest& request = Bind(command, workflows::Check);
  workflows::Budgets& budgets = request.budgets;
  OptionTable& options = command.options;
  AddRunningScenario(command, request.scenario);
  options.Text("baseline", request.baseline.path, "The file of costs to compare with");
  options.Switch("update", request.baseline.update, "Writes the baseline anew");
  options.Switch("simulate", request.scenario.cluster.simulate,
                 "Checks predicted costs on --device, which never vary");
  options.BeginGroup("Budgets");
  options.One("max_step_time", budgets.max_step_time, ToMicros, "800us, 2.5ms, 1s")
      .Placeholder("TIME");
  options.One("max_p99", budgets.max_p99, ToMicros, "Of a request, under --clients or --rate")
      .Placeholder("TIME");
  options.One("max_peak_memory", budgets.max_peak_memory, ToBytes, "512MiB, 4GiB")
      .Placeholder("SIZE");
  options.One("max_flops", budgets.max_flops, count, "Of one step as written: 300M, 8.2G")
      .Placeholder("N");
  options.One("max_nodes", budgets.max_nodes, count, "That the step needs, as written")
      .Placeholder("N");
  options.Number("slack", request.baseline.slack,
                 "Percent of growth over the baseline (default: 2)");
  options.Number("time_slack", request.baseline.time_slack,
                 "The same for time (default: 10 where measured)");
  AddLoadOptions(options, request.load);
  AddTargetOptions(options, request.scenario.cluster).Excludes("simulate");
  AddSimulatorOptions(options, request.scenario.cluster.simulator);
}

}  // namespace grapnel::commands
