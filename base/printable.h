// Text from a model, made safe to show in a terminal.
#pragma once

#include <string>

#include "base/status.h"

namespace grapnel {

// One line of UTF-8. Control characters, line breaks, marks that reorder text and bytes that are
// not UTF-8 become escapes: \n, \x1b, \u202e.
std::string Printable(absl::string_view text);
// The same for JSON in UTF-8, whose value stays as it is.
std::string PrintableJson(absl::string_view json);

// Text for a terminal, in which only the program's own string literals can break a line. Every
// other piece goes through Printable: `Lines("Wrote ", path, "\n")`.
class Lines {
 public:
  Lines() = default;
  Lines(const char* literal) : text_(literal) {}
  template <typename... Pieces>
  explicit Lines(const Pieces&... pieces) {
    (Append(pieces), ...);
  }

  Lines& operator+=(const Lines& more) {
    Append(more);
    return *this;
  }
  friend Lines operator+(Lines first, const Lines& second) { return std::move(first += second); }

  const std::string& ToString() const { return text_; }

 private:
  void Append(const char* literal) { text_ += literal; }
  void Append(const Lines& lines) { text_ += lines.text_; }
  template <typename T>
  void Append(const T& value) {
    text_ += Printable(Str(value));
  }

  std::string text_;
};

// An error's message, which is one printable line unless it was made by ErrorInLines.
Lines MessageOf(const Status& error);
Status ErrorInLines(absl::StatusCode code, const Lines& message);

}  // namespace grapnel
