#include "commands/flags.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "commands/table.h"
#include "workflows/display/format.h"

namespace grapnel::commands {
namespace {

// The options that choose the scenario's step.
std::vector<Suggestion::Option> OptionsOfStep(const workflows::Scenario& scenario) {
  const workflows::StepOptions& step = scenario.step;
  std::vector<Suggestion::Option> options;
  const auto add = [&](const char* name, const std::string& value) {
    if (!value.empty()) options.push_back({name, value});
  };
  for (const auto& [name, path] : step.input_files) add("inputs", Str(name, "=", path));
  add("data", step.data);
  for (const auto& [name, shape] : step.shapes)
    add("shapes", Str(name, "=", absl::StrJoin(shape, ",")));
  for (const std::string& fetch : step.fetches) add("fetches", fetch);
  for (const std::string& op : step.init) add("init", op);
  add("tags", absl::StrJoin(scenario.model.tags, ","));
  add("signature", step.signature);
  add("checkpoint", scenario.model.checkpoint);
  if (scenario.cluster.device != "cpu") add("device", scenario.cluster.device);
  if (step.allow_file_reads) options.push_back({"allow_file_reads"});
  if (step.batch > 0) add("batch", Str(step.batch));
  if (step.length > 0) add("length", Str(step.length));
  add("python", scenario.cluster.tensorflow.python);
  return options;
}

}  // namespace

const FlagSpeller& FlagSpeller::Standard() {
  static const FlagSpeller* const speller = [] {
    auto* made = new FlagSpeller;
    for (const std::unique_ptr<Command>& command : AllCommands()) made->Learn(*command);
    return made;
  }();
  return *speller;
}

void FlagSpeller::Learn(Command& command) {
  for (const Option& option : command.options.all()) {
    by_name_.insert({option.name, {option.flag, option.short_flag, option.placeholder}});
  }
}

std::string FlagSpeller::Respell(const std::string& text) const {
  std::string result;
  size_t done = 0;
  for (size_t open = text.find('`'); open != std::string::npos; open = text.find('`', open + 1)) {
    const size_t close = text.find('`', open + 1);
    if (close == std::string::npos) break;
    const std::string quoted = text.substr(open + 1, close - open - 1);
    const size_t equals = quoted.find('=');
    const auto known = by_name_.find(quoted.substr(0, equals));
    if (known == by_name_.end()) continue;
    result += text.substr(done, open - done) + known->second.flag;
    if (equals != std::string::npos) {
      const std::string value = quoted.substr(equals + 1);
      result += " " + (value == "..." ? known->second.placeholder : value);
    }
    open = close;
    done = close + 1;
  }
  return result + text.substr(done);
}

std::string FlagSpeller::ShellCommand(const Suggestion& suggestion,
                                      const workflows::Scenario& scenario) const {
  std::vector<Suggestion::Option> options = OptionsOfStep(scenario);
  for (const Suggestion::Option& change : suggestion.options) {
    std::erase_if(options, [&](const auto& option) { return option.name == change.name; });
  }
  options.insert(options.end(), suggestion.options.begin(), suggestion.options.end());
  const std::string& path = scenario.model.stored_path();
  std::string line =
      Str("grapnel ", suggestion.command, " ", path.empty() ? "MODEL" : ShellWord(path));
  for (const auto& [name, value] : options) {
    const Spelling& spelling = by_name_.at(name);
    line += " " + (spelling.short_flag.empty() ? spelling.flag : spelling.short_flag);
    if (!value.empty()) line += " " + ShellWord(value);
  }
  return line;
}

}  // namespace grapnel::commands
