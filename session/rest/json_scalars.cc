#include "session/rest/json_scalars.h"

#include <rapidjson/writer.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "base/printable.h"

namespace grapnel {
namespace {

template <typename T>
bool ParseAll(absl::string_view text, T& out) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), out);
  return error == std::errc() && end == text.end();
}

template <typename T>
bool ReadReal(const JsonValue& value, T& out) {
  if (value.kind() != JsonKind::kNumber) return false;
  if (ParseAll(value.text(), out)) return true;
  // from_chars also refuses what is too close to zero.
  double wide = 0;
  if (!absl::SimpleAtod(value.text(), &wide) || std::abs(wide) >= 1) return false;
  out = static_cast<T>(wide);
  return true;
}

template <typename T>
bool ReadInteger(const JsonValue& value, T& out) {
  if (value.kind() != JsonKind::kNumber) return false;
  if (ParseAll(value.text(), out)) return true;
  // A whole number may be spelt 3.0 or 1e3, up to where a double could have rounded it.
  double real = 0;
  if (!ParseAll(value.text(), real) || real != std::trunc(real) || std::abs(real) >= 0x1p53 ||
      (std::is_unsigned_v<T> && real < 0)) {
    return false;
  }
  out = static_cast<T>(real);
  return true;
}

template <typename T>
void AppendNumber(std::string& out, T value) {
  char digits[32];
  const char* end = std::to_chars(digits, std::end(digits), value).ptr;
  out.append(digits, end - digits);
  // A client that takes a list's type from its first number must not take it for integers.
  if (std::is_floating_point_v<T> &&
      std::none_of(std::cbegin(digits), end, [](char c) { return c == '.' || c == 'e'; })) {
    out += ".0";
  }
}

template <typename T>
void AppendReal(std::string& out, T value) {
  if (std::isfinite(value)) return AppendNumber(out, value);
  out += std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

bool IsUtf8(absl::string_view text) {
  for (size_t at = 0; at < text.size();) {
    UChar32 character = 0;
    U8_NEXT(text.data(), at, text.size(), character);
    if (character < 0) return false;
  }
  return true;
}

// RapidJSON's output stream.
struct StringAppender {
  using Ch = char;

  void Put(char c) { out += c; }
  void Flush() {}

  std::string& out;
};

void AppendString(std::string& out, absl::string_view utf8) {
  StringAppender appender{out};
  rapidjson::Writer<StringAppender>(appender).String(utf8.empty() ? "" : utf8.data(), utf8.size());
}

}  // namespace

bool FromJson(const JsonValue& value, bool& out) {
  out = value.text() == "true";
  return value.kind() == JsonKind::kBool;
}

bool FromJson(const JsonValue& value, int64_t& out) { return ReadInteger(value, out); }
bool FromJson(const JsonValue& value, uint64_t& out) { return ReadInteger(value, out); }
bool FromJson(const JsonValue& value, float& out) { return ReadReal(value, out); }
bool FromJson(const JsonValue& value, double& out) { return ReadReal(value, out); }

bool FromJson(const JsonValue& value, std::string& out) {
  if (IsBase64Object(value)) {
    const absl::string_view encoded = (*value.members().begin()).value.text();
    return absl::Base64Unescape(encoded, &out) || absl::WebSafeBase64Unescape(encoded, &out);
  }
  out = std::string(value.text());
  return value.is_string();
}

bool IsBase64Object(const JsonValue& value) {
  if (!value.is_object() || value.size() != 1) return false;
  const JsonValue::Member only = *value.members().begin();
  return only.key == "b64" && only.value.is_string();
}

void AppendJson(std::string& out, bool value) { out += value ? "true" : "false"; }
void AppendJson(std::string& out, int64_t value) { AppendNumber(out, value); }
void AppendJson(std::string& out, uint64_t value) { AppendNumber(out, value); }
void AppendJson(std::string& out, float value) { AppendReal(out, value); }
void AppendJson(std::string& out, double value) { AppendReal(out, value); }

void AppendJsonBytes(std::string& out, absl::string_view bytes) {
  IsUtf8(bytes) ? AppendString(out, bytes) : AppendJsonBase64(out, bytes);
}

void AppendJsonBase64(std::string& out, absl::string_view bytes) {
  out.append(R"({"b64":")").append(absl::Base64Escape(bytes)).append(R"("})");
}

std::string JsonString(absl::string_view text) {
  std::string json;
  AppendString(json, IsUtf8(text) ? std::string(text) : Printable(text));
  return PrintableJson(json);
}

}  // namespace grapnel
