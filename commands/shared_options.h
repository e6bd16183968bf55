// Options that several commands have.
#pragma once

#include "commands/command.h"

namespace grapnel::workflows {
struct CostFiles;
}

namespace grapnel::commands {

inline constexpr int64_t kMostBatch = int64_t{1} << 60;
inline constexpr int kMostSteps = 1 << 30;
inline constexpr int kMostThreads = 1024;

// Makes it a command on a model.
void AddScenario(Command& command, workflows::Scenario& scenario);
// Makes it a command that runs a model's steps.
void AddRunningScenario(Command& command, workflows::Scenario& scenario);
void AddDeviceOptions(OptionTable& options, workflows::Scenario& scenario);
Option& AddOutput(OptionTable& options, std::string& path, std::string help);
void AddCostOptions(Command& command, workflows::CostFiles& files);
void AddRunConfigOptions(OptionTable& options, workflows::ClusterOptions& cluster);
// Gives the option `target`.
Option& AddTargetOptions(OptionTable& options, workflows::ClusterOptions& cluster);
// With `swept_replicas`, that takes the counts of replicas. The simulator checks its own ranges.
void AddSimulatorOptions(OptionTable& options, workflows::SimulatorOptions& simulator,
                         std::vector<int>* swept_replicas = nullptr);
void AddTolerance(OptionTable& options, double& tolerance);
void AddTlsOptions(OptionTable& options, TlsFiles& tls);
void AddMaxMemoryOption(OptionTable& options, int64_t& bytes, std::string help);

}  // namespace grapnel::commands
