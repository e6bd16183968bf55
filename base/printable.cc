#include "base/printable.h"

#include <bit>

#include "absl/strings/cord.h"
#include "absl/strings/str_format.h"

namespace grapnel {
namespace {

// Marks a status whose message is printable already. A status with more context has lost it.
constexpr absl::string_view kInLines = "grapnel/message_in_lines";

struct Character {
  char32_t code;
  size_t bytes;  // 0 where the text does not begin with UTF-8.
};

Character FirstCharacter(absl::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t bytes = std::countl_one(lead);
  if (bytes == 0) return {lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return {lead, 0};
  char32_t code = lead & (0x7fU >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    if ((text[i] & 0xc0) != 0x80) return {lead, 0};
    code = code << 6 | (text[i] & 0x3f);
  }
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kSmallest[bytes] || code > 0x10ffff || is_surrogate) return {lead, 0};
  return {code, bytes};
}

// C0, DEL and C1; Unicode's Bidi_Control; the line and paragraph separators.
bool IsControl(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || code == 0x61c || code == 0x200e ||
         code == 0x200f || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

std::string Escape(absl::string_view text, bool is_json) {
  std::string escaped;
  while (!text.empty()) {
    const auto [code, bytes] = FirstCharacter(text);
    // JSON's strings have C0 escaped already, and between them it is layout.
    if (bytes > 0 && (!IsControl(code) || (is_json && code < 0x20))) {
      escaped.append(text.data(), bytes);
    } else if (code == '\n') {
      escaped += "\\n";
    } else if (bytes > 1 || is_json) {
      absl::StrAppendFormat(&escaped, "\\u%04x", static_cast<uint32_t>(code));
    } else {
      absl::StrAppendFormat(&escaped, "\\x%02x", static_cast<uint32_t>(code));
    }
    text.remove_prefix(std::max<size_t>(bytes, 1));
  }
  return escaped;
}

}  // namespace

std::string Printable(absl::string_view text) { return Escape(text, /*is_json=*/false); }
std::string PrintableJson(absl::string_view json) { return Escape(json, /*is_json=*/true); }

Lines MessageOf(const Status& error) {
  const std::string message(error.message());
  return error.GetPayload(kInLines) ? Lines(message.c_str()) : Lines(message);
}

Status ErrorInLines(absl::StatusCode code, const Lines& message) {
  Status error(code, message.ToString());
  error.SetPayload(kInLines, absl::Cord());
  return error;
}

}  // namespace grapnel
