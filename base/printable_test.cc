#include "base/printable.h"

#include "tests/expect.h"

namespace grapnel {
namespace {

TEST(PrintableTest, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(Printable("caf\xc3\xa9 \xe6\x97\xa5 \xf0\x9f\x98\x80"),
            "caf\xc3\xa9 \xe6\x97\xa5 \xf0\x9f\x98\x80");
  EXPECT_EQ(Printable(std::string("\x1b[2J\r\n\x7f\0", 8)), R"(\x1b[2J\x0d\n\x7f\x00)");
  EXPECT_EQ(Printable("\xc2\x9b \xe2\x80\xa8 \xe2\x80\x8f"), R"(\u009b \u2028 \u200f)");
  // A lone C1 byte, an overlong escape, a surrogate, and a character that is cut off.
  EXPECT_EQ(Printable("\x9b \xc0\x9b \xed\xa0\x80 \xe6\x97"),
            R"(\x9b \xc0\x9b \xed\xa0\x80 \xe6\x97)");
  EXPECT_EQ(PrintableJson("[\n\"\x7f\xc2\x9b\"]"), "[\n\"\\u007f\\u009b\"]");
}

TEST(PrintableTest, OnlyLiteralsBreakLines) {
  const std::string name = "a\nb";
  const Lines lines = Lines("node ", name, " ", 3, "\n") + "done\n";
  EXPECT_EQ(lines.ToString(), "node a\\nb 3\ndone\n");
  EXPECT_EQ(MessageOf(NotFound(name)).ToString(), "a\\nb");
  const Status error = ErrorInLines(absl::StatusCode::kNotFound, lines);
  EXPECT_EQ(MessageOf(error).ToString(), lines.ToString());
  EXPECT_EQ(MessageOf(WithContext(error, name)).ToString().find('\n'), std::string::npos);
}

}  // namespace
}  // namespace grapnel
