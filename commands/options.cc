#include "commands/options.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace grapnel::commands {
namespace {

std::string UsualFlag(const std::string& name) {
  return "--" + absl::StrReplaceAll(name, {{"_", "-"}});
}

}  // namespace

Option& Option::Flag(std::string spelling) {
  flag = std::move(spelling);
  return *this;
}

Option& Option::ShortFlag(std::string spelling) {
  short_flag = std::move(spelling);
  return *this;
}

Option& Option::Placeholder(std::string text) {
  placeholder = std::move(text);
  return *this;
}

Option& Option::Excludes(std::string other_name) {
  excluded.push_back(std::move(other_name));
  return *this;
}

Option& Option::Required(Need where) {
  need = where;
  return *this;
}

Option& Option::IdleWhen(std::function<std::string()> reason) {
  idle_reasons.push_back(std::move(reason));
  return *this;
}

Option& OptionTable::Add(std::string name, Option::Count count, std::string help,
                         std::function<Status(const OptionValue&)> set) {
  std::string flag = UsualFlag(name);
  return options_.emplace_back(Option{.name = std::move(name),
                                      .flag = std::move(flag),
                                      .placeholder = "TEXT",
                                      .help = std::move(help),
                                      .group = group_,
                                      .count = count,
                                      .set = std::move(set)});
}

Option& OptionTable::Switch(std::string name, bool& field, std::string help) {
  Option& option = One(std::move(name), field, ToBool, std::move(help));
  option.count = Option::Count::kSwitch;
  return option;
}

Option& OptionTable::Texts(std::string name, std::vector<std::string>& field, std::string help) {
  return Add(std::move(name), Option::Count::kMany, std::move(help),
             [&field](const OptionValue& value) {
               field.push_back(ToText(value));
               return OkStatus();
             });
}

Option& OptionTable::Choice(std::string name, std::vector<std::string> choices, std::string help,
                            std::function<void(size_t)> choose) {
  const std::string listed = Str("{", absl::StrJoin(choices, ","), "}");
  const auto set = [choices = std::move(choices), choose = std::move(choose),
                    listed](const OptionValue& value) -> Status {
    const auto chosen = std::ranges::find(choices, ToText(value));
    GN_REQUIRE(chosen != choices.end(), "'", ToText(value), "' is not among ", listed);
    choose(chosen - choices.begin());
    return OkStatus();
  };
  return Add(std::move(name), Option::Count::kOne, std::move(help), set).Placeholder(listed);
}

Option& OptionTable::Entries(std::string name, std::string syntax, std::string help,
                             std::function<Status(const Entry&)> add) {
  const auto set = [syntax, add = std::move(add)](const OptionValue& value) -> Status {
    GN_ASSIGN_OR_RETURN(const Entry entry, ToEntry(value, syntax));
    return add(entry);
  };
  return Add(std::move(name), Option::Count::kMany, std::move(help), set)
      .Placeholder(std::move(syntax));
}

Option* OptionTable::Find(const std::string& word) {
  const std::string flag = word.starts_with('-') ? word : UsualFlag(word);
  for (Option& option : options_) {
    if (option.name == word || option.flag == flag || option.short_flag == flag) return &option;
  }
  return nullptr;
}

Status OptionTable::Set(Option& option, const OptionValue& value) {
  const bool was_given = std::exchange(option.is_given, true);
  GN_REQUIRE(!was_given || option.count != Option::Count::kOne, "`", option.name,
             "` takes one value");
  GN_REQUIRE(option.count == Option::Count::kSwitch || !std::holds_alternative<bool>(value.value),
             "`", option.name, "` needs a value");
  return WithContext(option.set(value), "`", option.name, "`");
}

Status OptionTable::Check() const {
  for (const Option& option : options_) {
    GN_REQUIRE(option.is_given || option.need != Option::Need::kAlways, "`", option.name,
               "` is required");
    if (!option.is_given) continue;
    for (const Option& other : options_) {
      GN_REQUIRE(!other.is_given || std::ranges::count(option.excluded, other.name) == 0, "`",
                 option.name, "` excludes `", other.name, "`");
    }
  }
  return OkStatus();
}

std::vector<std::string> OptionTable::IdleNotes() const {
  std::vector<std::string> notes;
  for (const Option& option : options_) {
    if (!option.is_given) continue;
    for (const auto& ask : option.idle_reasons) {
      const std::string reason = ask();
      if (reason.empty()) continue;
      notes.push_back(Str("`", option.name, "` has no effect: ", reason, "."));
      break;
    }
  }
  return notes;
}

}  // namespace grapnel::commands
