#include "workflows/display/format.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace grapnel {
namespace {

// Three significant digits, in the largest of `units` that keeps the value at 1 or more.
std::string FormatScaled(double value, double step, std::initializer_list<const char*> units,
                         bool is_whole) {
  const char* const* unit = units.begin();
  for (; value >= step && unit + 1 != units.end(); ++unit) value /= step;
  const int decimals = (is_whole && unit == units.begin()) || value >= 100 ? 0
                       : value >= 10                                       ? 1
                                                                           : 2;
  return absl::StrFormat("%.*f%s", decimals, value, *unit);
}

size_t Width(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string FormatMicros(double micros) {
  return FormatScaled(micros, 1000, {" us", " ms", " s"}, false);
}
std::string FormatBytes(double bytes) {
  return FormatScaled(bytes, 1024, {" B", " KiB", " MiB", " GiB", " TiB"}, true);
}
std::string FormatCount(double count) {
  return FormatScaled(count, 1000, {"", " k", " M", " G", " T", " P"}, true);
}
std::string FormatShare(double part, double whole) {
  return absl::StrFormat("%.1f%%", whole > 0 ? 100 * part / whole : 0);
}
std::string FormatRatio(double ratio) { return absl::StrFormat("%.2fx", ratio); }

std::string ShellWord(const std::string& word) {
  const bool is_plain = std::ranges::all_of(
      word, [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("_-./:=,+", c); });
  // Quotes do not hide a control character from the terminal that the command is pasted into.
  if (Printable(word) != word) return Str("$'", absl::CEscape(word), "'");
  return is_plain ? word : Str("'", absl::StrReplaceAll(word, {{"'", "'\\''"}}), "'");
}

Lines FormatAssumptions(const std::vector<std::string>& assumptions) {
  constexpr size_t kMostShown = 12;
  if (assumptions.empty()) return "";
  Lines text = "Assumed:\n";
  for (size_t i = 0; i < std::min(assumptions.size(), kMostShown); ++i) {
    text += Lines("  ", assumptions[i], "\n");
  }
  if (assumptions.size() > kMostShown) {
    text += Lines("  and ", assumptions.size() - kMostShown, " more, which the JSON lists.\n");
  }
  return text + "\n";
}

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    aligned_right_.push_back(heading.starts_with('>'));
    if (aligned_right_.back()) heading.erase(0, 1);
  }
  Add(std::move(headings));
}

void Table::Add(std::vector<std::string> row) {
  // Here, so that an escape counts towards its column's width.
  for (std::string& cell : row) cell = Printable(cell);
  rows_.push_back(std::move(row));
}

Lines Table::ToLines(bool after_blank_line) const {
  if (rows_.size() == 1) return "";
  std::vector<size_t> widths(aligned_right_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
  }
  Lines lines = after_blank_line ? "\n" : "";
  for (const auto& row : rows_) {
    std::string text;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - Width(row[i]), ' ');
      text += (aligned_right_[i] ? padding + row[i] : row[i] + padding) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    lines += Lines(text, "\n");
  }
  return lines;
}

}  // namespace grapnel
