// A command's options: for each, its name, its flag, and the field of the request that it sets.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "commands/value.h"

namespace grapnel::commands {

struct Option {
  enum class Count : uint8_t { kSwitch, kOne, kMany };
  enum class Need : uint8_t { kOptional, kOnCommandLine, kAlways };

  // Each returns this option.
  Option& Flag(std::string spelling);
  Option& ShortFlag(std::string spelling);
  Option& Placeholder(std::string text);
  Option& Excludes(std::string other_name);
  Option& Required(Need where = Need::kAlways);
  // `reason` is asked once the options are set, and is empty where this one takes effect.
  Option& IdleWhen(std::function<std::string()> reason);

  std::string name;  // "max_memory": a Python keyword, and what messages call it.
  std::string flag;  // "--max-memory".
  std::string short_flag;
  std::string placeholder;  // For its value: "N", "NAME=FILE.npy".
  std::string help;
  std::string group;
  Count count = Count::kOne;
  Need need = Need::kOptional;
  std::vector<std::string> excluded;
  std::function<Status(const OptionValue&)> set;
  std::vector<std::function<std::string()>> idle_reasons;
  bool is_given = false;
};

// The fields must outlive it. Its errors name options as the library's do.
class OptionTable {
 public:
  // The heading, in a program's help, of the options that follow.
  void BeginGroup(std::string group = "Options") { group_ = std::move(group); }

  Option& Add(std::string name, Option::Count count, std::string help,
              std::function<Status(const OptionValue&)> set);
  Option& Switch(std::string name, bool& field, std::string help);
  Option& Texts(std::string name, std::vector<std::string>& field, std::string help);
  // A value that `convert` accepts replaces the field's.
  template <typename Field, typename Convert>
  Option& One(std::string name, Field& field, Convert convert, std::string help) {
    return Add(std::move(name), Option::Count::kOne, std::move(help),
               [&field, convert](const OptionValue& value) -> Status {
                 GN_ASSIGN_OR_RETURN(field, convert(value));
                 return OkStatus();
               });
  }
  template <typename Field>
  Option& Text(std::string name, Field& field, std::string help) {
    const auto convert = [](const OptionValue& value) {
      return StatusOr<std::string>(ToText(value));
    };
    return One(std::move(name), field, convert, std::move(help));
  }
  template <typename Field>
  Option& Integer(std::string name, Field& field, int64_t least, int64_t most, std::string help) {
    const auto convert = [=](const OptionValue& value) { return ToInteger(value, least, most); };
    return One(std::move(name), field, convert, std::move(help)).Placeholder("N");
  }
  // Not negative.
  template <typename Field>
  Option& Number(std::string name, Field& field, std::string help) {
    const auto convert = [](const OptionValue& value) { return ToNumber(value, 0, 1e9); };
    return One(std::move(name), field, convert, std::move(help)).Placeholder("N");
  }
  template <typename T>
  Option& Integers(std::string name, std::vector<T>& field, T least, T most, std::string help) {
    const auto append = [&field, least, most](const OptionValue& values) -> Status {
      for (const OptionValue& value : ToList(values)) {
        GN_ASSIGN_OR_RETURN(field.emplace_back(), ToInteger(value, least, most));
      }
      return OkStatus();
    };
    return Add(std::move(name), Option::Count::kMany, std::move(help), append).Placeholder("N,...");
  }
  // `choose` is given the index of the value.
  Option& Choice(std::string name, std::vector<std::string> choices, std::string help,
                 std::function<void(size_t)> choose);
  // A map: `add` is given each entry.
  Option& Entries(std::string name, std::string syntax, std::string help,
                  std::function<Status(const Entry&)> add);

  // By its name, its flag, or its flag as a keyword. Null where there is none.
  Option* Find(const std::string& word);
  Status Set(Option& option, const OptionValue& value);
  // That the given options go together, and that none is missing.
  Status Check() const;
  // One sentence for each given option that has no effect.
  std::vector<std::string> IdleNotes() const;

  std::deque<Option>& all() { return options_; }

 private:
  std::deque<Option> options_;
  std::string group_ = "Options";
};

}  // namespace grapnel::commands
