// An option's value, as a caller gives it, and its conversion to a field's type.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/shape.h"
#include "base/status.h"

namespace grapnel::commands {

// A field of any type takes text too, which is all that a command line has.
struct OptionValue {
  using Sizes = std::vector<int64_t>;  // -1 for an unknown one.

  std::variant<std::string, bool, int64_t, double, Sizes> value;
  std::optional<std::string> key;  // For an entry of a map. In text: "KEY=VALUE".
};

struct Unit {
  const char* name;  // In lower case. "" lets a number stand alone.
  double factor;
};

struct Entry {
  std::string key;
  OptionValue value;
};

// As a command line would spell it.
std::string ToText(const OptionValue& value);
StatusOr<bool> ToBool(const OptionValue& value);
StatusOr<int64_t> ToInteger(const OptionValue& value, int64_t least, int64_t most);
StatusOr<double> ToNumber(const OptionValue& value, double least, double most);
// Not negative: "2.5ms".
StatusOr<double> ToQuantity(const OptionValue& value, absl::Span<const Unit> units);
// "512MiB". Every prefix is a power of 1024.
StatusOr<int64_t> ToBytes(const OptionValue& value);
// "?,224,224,3". An open size may also be -1 or None, and becomes kUnknownDim.
StatusOr<Dims> ToShape(const OptionValue& value);
StatusOr<PartialShape> ToPartialShape(const OptionValue& value);
// `syntax` is for the error: "NAME=FILE.npy".
StatusOr<Entry> ToEntry(const OptionValue& value, const std::string& syntax);
// Text is parted at its commas.
std::vector<OptionValue> ToList(const OptionValue& value);

}  // namespace grapnel::commands
