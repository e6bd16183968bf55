// Text for people: units and tables.
#pragma once

#include <string>
#include <vector>

#include "base/printable.h"

namespace grapnel {

std::string FormatMicros(double micros);             // "12.3 ms"
std::string FormatBytes(double bytes);               // "1.50 MiB"
std::string FormatCount(double count);               // "25.6 M"
std::string FormatShare(double part, double whole);  // "41.0%"
std::string FormatRatio(double ratio);               // "1.42x"

// Quoted, where a shell would read it as anything but itself.
std::string ShellWord(const std::string& word);

// "Assumed:" and the first few of them, then a blank line. Empty without any.
Lines FormatAssumptions(const std::vector<std::string>& assumptions);

class Table {
 public:
  // A heading that starts with '>' is of a column that is aligned right.
  explicit Table(std::vector<std::string> headings);

  void Add(std::vector<std::string> row);
  // Empty without rows.
  Lines ToLines(bool after_blank_line = true) const;

 private:
  std::vector<std::vector<std::string>> rows_;
  std::vector<bool> aligned_right_;
};

}  // namespace grapnel
