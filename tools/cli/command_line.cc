#include "tools/cli/command_line.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <utility>

#include "base/buffer.h"
#include "commands/flags.h"
#include "commands/table.h"
#include "formats/staging.h"
#include "server/transport.h"
#include "tools/cli/interrupt.h"
#include "tools/cli/parser.h"
#include "tools/cli/progress.h"
#include "tools/cli/serve_command.h"
#include "tools/cli/watchdog.h"

namespace grapnel {
namespace {

using commands::Command;

enum ExitStatus { kDone = 0, kCheckFailed = 1, kBadInput = 2, kRunFailed = 3 };

ExitStatus ExitStatusOf(const Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kDataLoss:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kUnimplemented:
      return kBadInput;
    default:
      return kRunFailed;
  }
}

class Program {
 public:
  Program() : commands_(commands::AllCommands()) {
    // Before the listings, in the help.
    commands_.insert(commands_.end() - 2, MakeServeCommand(afterwards_));
    for (const std::unique_ptr<Command>& command : commands_) speller_.Learn(*command);
  }

  int Run(int argc, const char* const* argv) {
    const StatusOr<ParsedLine> line = ParseCommandLine(argc, argv, commands_);
    if (!line.ok()) return RefuseUsage(line.status());
    if (std::holds_alternative<HelpShown>(*line)) return kDone;
    if (std::holds_alternative<NoCommand>(*line)) return kBadInput;
    Command& command = *std::get<Command*>(*line);
    Equip(command);
    if (const Status status = command.Finish(); !status.ok()) {
      return RefuseUsage(WithContext(status, command.name));
    }

    std::optional<InterruptOnSignal> interrupt;
    if (command.answers_when_interrupted) interrupt.emplace();
    const StatusOr<commands::Reply> reply = RunWatched(command);
    progress_.End();
    const StatusOr<std::string> text = reply.ok() ? command.Format(reply->answer) : reply.status();
    if (!text.ok()) {
      PrintError(command, text.status());
      return ExitStatusOf(text.status());
    }
    if (std::fputs(text->c_str(), stdout) < 0 || std::fflush(stdout) != 0) return kRunFailed;
    if (afterwards_ && !afterwards_().ok()) return kRunFailed;
    return reply->check_failed ? kCheckFailed : kDone;
  }

 private:
  void Equip(Command& command) {
    Wording& wording = command.rendering.wording;
    wording.respell = [this](const std::string& text) { return speller_.Respell(text); };
    workflows::Scenario* scenario = command.scenario;
    if (!scenario) return;
    wording.spell_command = [this, scenario](const Suggestion& suggestion) {
      return speller_.ShellCommand(suggestion, *scenario);
    };
    scenario->progress = [this](const std::string& activity) { progress_.Show(activity); };
    // The command has the process to itself, so the limit is the process's.
    if (const int64_t bytes = std::exchange(scenario->runtime.max_memory, 0)) SetMemoryLimit(bytes);
  }

  // No file is half written while a deadline runs, so the process can simply end.
  StatusOr<commands::Reply> RunWatched(Command& command) {
    const Watchdog watchdog([&](const Status& error) {
      progress_.End();
      PrintError(command, error);
      std::_Exit(kRunFailed);
    });
    return command.Run();
  }

  int RefuseUsage(const Status& error) const {
    std::fprintf(stderr, "grapnel: %s\nRun with --help for more.\n",
                 speller_.Respell(MessageOf(error).ToString()).c_str());
    return kBadInput;
  }

  // It names the model, if the error does not.
  void PrintError(const Command& command, const Status& error) const {
    const auto is_named = [&](const workflows::ModelSource* model) {
      return !model->path.empty() && error.message().find(model->path) != std::string::npos;
    };
    const bool needs_name = !command.models.empty() && !command.models[0]->path.empty() &&
                            std::ranges::none_of(command.models, is_named);
    std::fprintf(stderr, "grapnel: %s%s\n",
                 needs_name ? Printable(command.models[0]->path + ": ").c_str() : "",
                 speller_.Respell(MessageOf(error).ToString()).c_str());
  }

  std::function<Status()> afterwards_;
  std::vector<std::unique_ptr<Command>> commands_;
  commands::FlagSpeller speller_;
  ProgressLine progress_;
};

}  // namespace

int RunCommandLine(int argc, const char* const* argv) {
  MakeGrpcLogPrintable();
  CleanUpStagingOnSignals();
  return Program().Run(argc, argv);
}

}  // namespace grapnel
