#include "tools/cli/parser.h"

#include <algorithm>
#include <cstdio>

#include "CLI/CLI.hpp"
#include "base/version.h"

namespace grapnel {
namespace {

using commands::Command;
using commands::Option;

// CLI11 finds the words and writes the help; the command's own table reads the values.
void AddOptions(Command& command, CLI::App& app) {
  if (!command.models.empty()) {
    app.add_option("model", command.models[0]->path, command.model_help)
        ->required(!command.model_is_optional);
  }
  if (command.models.size() > 1) {
    app.add_option("other", command.models[1]->path, "A second model, to compare with the first");
  }
  for (const Option& option : command.options.all()) {
    const std::string flags =
        option.short_flag.empty() ? option.flag : Str(option.short_flag, ",", option.flag);
    CLI::Option* added = option.count == Option::Count::kSwitch
                             ? app.add_flag(flags, option.help)
                             : app.add_option(flags, CLI::callback_t(), option.help)
                                   ->type_name(option.placeholder)
                                   ->take_all();
    added->group(option.group)->required(option.need != Option::Need::kOptional);
  }
}

Status ReadOptions(const CLI::App& app, Command& command) {
  for (Option& option : command.options.all()) {
    for (const std::string& word : app.get_option(option.flag)->results()) {
      GN_RETURN_IF_ERROR(command.options.Set(option, {word}));
    }
  }
  return OkStatus();
}

// The library's message, or a better one for a misspelt command or flag.
Status DescribeMisuse(CLI::App& app, const CLI::ParseError& error) {
  std::vector<std::string> known;
  if (app.get_subcommands().empty()) {
    if (app.remaining().empty()) return InvalidArgument(error.what());
    for (const CLI::App* command : app.get_subcommands(nullptr))
      known.push_back(command->get_name());
    const std::string word = app.remaining()[0];
    return InvalidArgument("there is no command '", word, "'.", DidYouMean(word, known));
  }
  const CLI::App& command = *app.get_subcommands()[0];
  for (const CLI::Option* option : command.get_options()) known.push_back(option->get_name());
  for (const std::string& word : command.remaining()) {
    if (!word.starts_with("--") || word == "--") continue;
    const std::string flag = word.substr(0, word.find('='));
    return InvalidArgument(command.get_name(), " has no flag ", flag, ".", DidYouMean(flag, known));
  }
  return InvalidArgument(command.get_name(), ": ", error.what());
}

}  // namespace

StatusOr<ParsedLine> ParseCommandLine(int argc, const char* const* argv,
                                      const std::vector<std::unique_ptr<Command>>& known) {
  CLI::App app("Measures, predicts and speeds up TensorFlow graphs.", "grapnel");
  app.require_subcommand(0, 1);
  app.set_version_flag("--version", Str("grapnel ", kVersion));
  for (const std::unique_ptr<Command>& command : known) {
    CLI::App& subcommand = *app.add_subcommand(command->name, command->description);
    // Adding every command's options would take longer than a small model's step.
    if (std::find(argv, argv + argc, command->name) != argv + argc)
      AddOptions(*command, subcommand);
  }
  app.footer("Start with `grapnel measure MODEL`. `grapnel COMMAND --help` lists the flags.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) return DescribeMisuse(app, error);
    app.exit(error);
    return HelpShown();
  }
  for (const std::unique_ptr<Command>& command : known) {
    if (!app.got_subcommand(command->name)) continue;
    GN_RETURN_IF_ERROR(
        WithContext(ReadOptions(*app.get_subcommand(command->name), *command), command->name));
    return command.get();
  }
  std::fputs(app.help().c_str(), stderr);
  return NoCommand();
}

}  // namespace grapnel
