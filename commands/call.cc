#include "commands/call.h"

#include <algorithm>

#include "base/interrupt.h"
#include "commands/flags.h"
#include "commands/table.h"

namespace grapnel::commands {
namespace {

bool IsFlag(const Argument& argument) { return argument.name.starts_with('-'); }

Status SetOptions(const Call& call, Command& command) {
  for (const Argument& argument : call.arguments) {
    if (Option* option = command.options.Find(argument.name)) {
      GN_RETURN_IF_ERROR(WithContext(command.options.Set(*option, argument.value), command.name));
      continue;
    }
    std::vector<std::string> known;
    for (const Option& option : command.options.all()) {
      known.push_back(IsFlag(argument) ? option.flag : option.name);
    }
    return InvalidArgument(command.name,
                           IsFlag(argument) ? Str(" has no flag ", argument.name)
                                            : Str(" has no option '", argument.name, "'"),
                           ".", DidYouMean(argument.name, known));
  }
  return OkStatus();
}

Status SetModels(const Call& call, Command& command) {
  GN_REQUIRE(!call.models.empty() || command.models.empty() || command.model_is_optional,
             command.name, " needs a model");
  for (size_t i = 0; i < call.models.size(); ++i) {
    GN_REQUIRE(i < command.models.size(), command.name, " has no use for ",
               workflows::ModelSource{.loaded = call.models[i]}.Name());
    command.models[i]->loaded = call.models[i];
  }
  return OkStatus();
}

StatusOr<Reply> Run(Command& command, const Cancellation& cancellation,
                    workflows::SharedCluster* cluster) {
  if (!cluster) {
    const InterruptScope scope(&cancellation);
    return command.Run();
  }
  StatusOr<Reply> reply;
  const auto work = [&] {
    reply = command.Run();
    return reply.status();
  };
  GN_RETURN_IF_ERROR(command.runs_in_one_session
                         ? cluster->Use(*command.scenario, cancellation, work)
                         : cluster->TakeTurn(cancellation, work));
  return reply;
}

StatusOr<Reply> ExecuteWorded(const std::string& name, const Call& call, Wording wording,
                              const Cancellation& cancellation, workflows::SharedCluster* cluster) {
  GN_REQUIRE(name != "serve", "`serve` is for the command line; a program makes a Server");
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<Command> command, MakeCommand(name));
  GN_RETURN_IF_ERROR(SetModels(call, *command));
  GN_RETURN_IF_ERROR(SetOptions(call, *command));
  if (workflows::Scenario* scenario = command->scenario) {
    scenario->step.inputs = call.inputs;
    scenario->runtime.config = call.config;
    wording.spell_command = [scenario](const Suggestion& suggestion) {
      return FlagSpeller::Standard().ShellCommand(suggestion, *scenario);
    };
  }
  command->rendering.wording = std::move(wording);
  GN_RETURN_IF_ERROR(WithContext(command->Finish(), name));
  StatusOr<Reply> reply = Run(*command, cancellation, cluster);
  // Some commands take a failed step as a finding, which a cancelled one is not.
  GN_RETURN_IF_ERROR(cancellation.Check());
  return reply;
}

}  // namespace

StatusOr<Reply> Execute(const std::string& command, const Call& call,
                        const Cancellation& cancellation, workflows::SharedCluster* cluster) {
  Wording wording;
  if (std::ranges::any_of(call.arguments, IsFlag)) {
    wording.respell = [](const std::string& text) { return FlagSpeller::Standard().Respell(text); };
  }
  StatusOr<Reply> reply = ExecuteWorded(command, call, wording, cancellation, cluster);
  if (reply.ok()) return reply;
  const std::string message = wording.Prose(MessageOf(reply.status()).ToString());
  return ErrorInLines(reply.status().code(), message.c_str());
}

Status CheckDefaults(const Call& defaults) {
  const std::vector<std::unique_ptr<Command>> commands = AllCommands();
  for (const Argument& argument : defaults.arguments) {
    const auto takes_it = [&](const auto& command) { return command->options.Find(argument.name); };
    GN_REQUIRE(std::ranges::any_of(commands, takes_it), "no command has the option '",
               argument.name, "'");
  }
  return OkStatus();
}

StatusOr<Call> WithDefaults(const std::string& command, Call call, const Call& defaults) {
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<Command> made, MakeCommand(command));
  OptionTable& options = made->options;
  for (const Argument& argument : call.arguments) {
    if (Option* option = options.Find(argument.name)) option->is_given = true;
  }
  for (const Argument& argument : defaults.arguments) {
    const Option* option = options.Find(argument.name);
    if (option && !option->is_given) call.arguments.push_back(argument);
  }
  if (call.models.empty() && !made->models.empty()) call.models = defaults.models;
  if (call.inputs.empty()) call.inputs = defaults.inputs;
  if (!call.config) call.config = defaults.config;
  return call;
}

}  // namespace grapnel::commands
