#include "commands/value.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/attr_text.h"

namespace grapnel::commands {
namespace {

using Sizes = OptionValue::Sizes;

struct Speller {
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(int64_t number) const { return Str(number); }
  std::string operator()(double number) const { return absl::StrFormat("%.17g", number); }
  std::string operator()(const Sizes& sizes) const {
    return absl::StrJoin(sizes, ",", [](std::string* text, int64_t size) {
      *text += size == kUnknownDim ? "?" : Str(size);
    });
  }
};

// Null for another type, and for an entry.
template <typename T>
const T* Held(const OptionValue& value) {
  return value.key ? nullptr : std::get_if<T>(&value.value);
}

}  // namespace

std::string ToText(const OptionValue& value) {
  return Str(value.key ? *value.key + "=" : "", std::visit(Speller(), value.value));
}

StatusOr<bool> ToBool(const OptionValue& value) {
  if (const bool* given = Held<bool>(value)) return *given;
  bool result = false;
  GN_REQUIRE(absl::SimpleAtob(ToText(value), &result), "'", ToText(value),
             "' is neither true nor false");
  return result;
}

StatusOr<int64_t> ToInteger(const OptionValue& value, int64_t least, int64_t most) {
  int64_t number = 0;
  if (const int64_t* given = Held<int64_t>(value)) {
    number = *given;
  } else {
    GN_REQUIRE(absl::SimpleAtoi(ToText(value), &number), "'", ToText(value), "' is not an integer");
  }
  GN_REQUIRE(number >= least && number <= most, number, " is not in the range ", least, " to ",
             most);
  return number;
}

StatusOr<double> ToNumber(const OptionValue& value, double least, double most) {
  double number = 0;
  if (const double* given = Held<double>(value)) {
    number = *given;
  } else {
    GN_REQUIRE(absl::SimpleAtod(ToText(value), &number), "'", ToText(value), "' is not a number");
  }
  GN_REQUIRE(number >= least && number <= most, number, " is not in the range ", least, " to ",
             most);
  return number;
}

StatusOr<double> ToQuantity(const OptionValue& value, absl::Span<const Unit> units) {
  constexpr double kLargest = 1e30;
  const std::string text(absl::StripAsciiWhitespace(ToText(value)));
  size_t digits = text.size();
  while (digits > 0 && absl::ascii_isalpha(text[digits - 1])) --digits;
  const std::string name = absl::AsciiStrToLower(text.substr(digits));
  const auto unit = std::ranges::find(units, name, &Unit::name);
  if (unit == units.end()) {
    std::vector<std::string> names;
    for (const Unit& known : units) names.emplace_back(known.name);
    std::erase(names, "");
    return InvalidArgument("'", text, "' needs a number and a unit: ", absl::StrJoin(names, ", "));
  }
  GN_ASSIGN_OR_RETURN(const double number, ToNumber({text.substr(0, digits)}, 0, kLargest));
  return number * unit->factor;
}

StatusOr<int64_t> ToBytes(const OptionValue& value) {
  static constexpr Unit kUnits[] = {
      {"", 1},       {"b", 1},                                         //
      {"k", 0x1p10}, {"kb", 0x1p10}, {"ki", 0x1p10}, {"kib", 0x1p10},  //
      {"m", 0x1p20}, {"mb", 0x1p20}, {"mi", 0x1p20}, {"mib", 0x1p20},  //
      {"g", 0x1p30}, {"gb", 0x1p30}, {"gi", 0x1p30}, {"gib", 0x1p30},  //
      {"t", 0x1p40}, {"tb", 0x1p40}, {"ti", 0x1p40}, {"tib", 0x1p40},  //
      {"p", 0x1p50}, {"pb", 0x1p50}, {"pi", 0x1p50}, {"pib", 0x1p50}};
  const StatusOr<double> bytes = ToQuantity(value, kUnits);
  GN_REQUIRE(bytes.ok() && *bytes <= 0x1p60, "'", ToText(value),
             "' is not a size such as 512MiB or 4GiB");
  return static_cast<int64_t>(std::ceil(*bytes));
}

StatusOr<Dims> ToShape(const OptionValue& value) {
  Dims dims;
  const std::string text = ToText(value);
  for (const absl::string_view word :
       absl::StrSplit(text, absl::ByAnyChar(",x[]() "), absl::SkipEmpty())) {
    int64_t& size = dims.emplace_back(kUnknownDim);
    GN_REQUIRE(
        word == "?" || word == "None" || (absl::SimpleAtoi(word, &size) && size >= kUnknownDim),
        "'", word, "' is not a size");
  }
  GN_REQUIRE(dims.size() <= kMaxRank, "a shape has at most ", kMaxRank, " sizes");
  return dims;
}

StatusOr<PartialShape> ToPartialShape(const OptionValue& value) {
  GN_ASSIGN_OR_RETURN(const AttrValue shape,
                      ParseAttrValue(AttrKind::kShape, Str("[", ToText(value), "]")));
  return shape.shape();
}

StatusOr<Entry> ToEntry(const OptionValue& value, const std::string& syntax) {
  if (value.key) return Entry{*value.key, {value.value}};
  const std::string text = ToText(value);
  const size_t equals = text.find('=');
  GN_REQUIRE(equals != std::string::npos && equals > 0, "write ", syntax, ", not '", text, "'");
  return Entry{text.substr(0, equals), {text.substr(equals + 1)}};
}

std::vector<OptionValue> ToList(const OptionValue& value) {
  const std::string* text = Held<std::string>(value);
  if (!text) return {value};
  std::vector<OptionValue> list;
  for (const absl::string_view part : absl::StrSplit(*text, ',', absl::SkipEmpty())) {
    list.push_back({std::string(part)});
  }
  return list;
}

}  // namespace grapnel::commands
