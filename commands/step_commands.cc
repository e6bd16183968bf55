// The commands that show what a step is and what it costs.
#include "absl/strings/str_split.h"
#include "commands/definitions.h"
#include "formats/files.h"
#include "workflows/inspect.h"
#include "workflows/run.h"
#include "workflows/simulate.h"

namespace grapnel::commands {

void DefineInspect(Command& command) { AddScenario(command, Bind(command, workflows::Inspect)); }

void DefineRun(Command& command) {
  workflows::RunRequest& request = Bind(command, workflows::Run);
  command.runs_in_one_session = true;
  AddRunningScenario(command, request.scenario);
  command.options.Text("out", request.out, "Writes the outputs into this folder as .npy files")
      .ShortFlag("-o")
      .Placeholder("PATH");
  AddTargetOptions(command.options, request.scenario.cluster);
}

void DefineMeasure(Command& command) {
  workflows::MeasureRequest& request = Bind(command, workflows::Measure);
  command.runs_in_one_session = true;
  AddRunningScenario(command, request.scenario);
  AddCostOptions(command, request.files);
  AddTargetOptions(command.options, request.scenario.cluster);
}

// One simulation, or a sweep where there are batches, or several devices or counts of replicas.
void DefineSimulate(Command& command) {
  auto& sweep = command.Own<workflows::SweepRequest>();
  auto& files = command.Own<workflows::CostFiles>();
  workflows::ClusterOptions& cluster = sweep.scenario.cluster;
  cluster.simulate = true;
  OptionTable& options = command.options;
  AddScenario(command, sweep.scenario);
  options.Find("device")->help =
      "A catalog name (see `devices`), 4xh100 or a profile file; t4,a100 sweeps them";
  options.Integers<int64_t>("batches", sweep.batches, 1, kMostBatch, "Sweeps batch sizes: 1,8,32");
  AddCostOptions(command, files);
  AddSimulatorOptions(options, cluster.simulator, &sweep.replicas);
  AddRunConfigOptions(options, cluster);

  command.finish_request = [&]() -> Status {
    if (!PathExists(cluster.device) && cluster.device.find(',') != std::string::npos) {
      sweep.devices = absl::StrSplit(cluster.device, ',');
    }
    if (sweep.replicas.size() == 1) cluster.simulator.replicas = sweep.replicas[0];
    command.runs_in_one_session =
        sweep.devices.empty() && sweep.batches.empty() && sweep.replicas.size() <= 1;
    GN_REQUIRE(command.runs_in_one_session || (files.trace.empty() && files.save_costs.empty()),
               "`trace` and `save_costs` take one device, batch size and number of replicas");
    return OkStatus();
  };
  command.run = [&] {
    return command.runs_in_one_session
               ? ReplyWith(workflows::Simulate({sweep.scenario, files}), command)
               : ReplyWith(workflows::Sweep(sweep), command);
  };
}

void DefineCalibrate(Command& command) {
  workflows::CalibrateRequest& request = Bind(command, workflows::Calibrate);
  command.scenario = &request.scenario;
  AddOutput(command.options, request.output, "The profile to write").Required();
  AddDeviceOptions(command.options, request.scenario);
  command.options.Number("budget", request.budget, "About how many seconds to measure for");
}

}  // namespace grapnel::commands
