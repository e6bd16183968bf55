#include "commands/table.h"

#include "commands/definitions.h"
#include "commands/idle_options.h"
#include "workflows/inspect.h"

namespace grapnel::commands {
namespace {

void DefinePasses(Command& command) {
  command.run = [] { return Reply{workflows::Render(AllPasses())}; };
}

void DefineDevices(Command& command) {
  command.run = [&command] { return ReplyWith(workflows::ListDevices(), command); };
}

struct Definition {
  const char* name;
  const char* description;
  void (*define)(Command&);
};

constexpr Definition kDefinitions[] = {
    {"inspect", "Shows a model's inputs, outputs, ops, parameters and flops", DefineInspect},
    {"run", "Runs one step", DefineRun},
    {"measure", "Times a step, and shows where the time goes", DefineMeasure},
    {"load", "Measures latency and throughput under load, and finds the best settings", DefineLoad},
    {"simulate", "Predicts a step's time and memory on other devices", DefineSimulate},
    {"calibrate", "Profiles this machine, for `simulate --device`", DefineCalibrate},
    {"optimize", "Writes a faster model that stock TensorFlow runs", DefineOptimize},
    {"ab", "Compares two models, pass settings, runtimes or settings of TensorFlow", DefineAb},
    {"verify", "Checks that the passes keep the results, or names the rewrite at fault",
     DefineVerify},
    {"tune", "Searches for the fastest pass settings", DefineTune},
    {"report", "Writes one page on where the time goes, and what to do about it", DefineReport},
    {"check", "Fails where a step costs more than a budget or a baseline", DefineCheck},
    {"passes", "Lists the passes", DefinePasses},
    {"devices", "Lists the devices", DefineDevices}};

std::unique_ptr<Command> CommandOf(const Definition& definition) {
  auto command = std::make_unique<Command>(definition.name, definition.description);
  definition.define(*command);
  NameIdleOptions(*command);
  return command;
}

}  // namespace

std::vector<std::unique_ptr<Command>> AllCommands() {
  std::vector<std::unique_ptr<Command>> commands;
  for (const Definition& definition : kDefinitions) commands.push_back(CommandOf(definition));
  return commands;
}

StatusOr<std::unique_ptr<Command>> MakeCommand(const std::string& name) {
  std::vector<std::string> names;
  for (const Definition& definition : kDefinitions) {
    if (definition.name == name) return CommandOf(definition);
    names.emplace_back(definition.name);
  }
  return InvalidArgument("there is no command '", name, "'.", DidYouMean(name, names));
}

}  // namespace grapnel::commands
