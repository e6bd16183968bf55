#include "session/rest/json_document.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace grapnel {
namespace {

constexpr size_t kMaxValues = size_t{1} << 29;
constexpr size_t kMaxQuotedBytes = 60;
// RapidJSON reads a whole UTF-8 sequence before it looks at any of it.
constexpr size_t kPaddingBytes = 4;

// Every value but the first follows one of these characters.
size_t MostValuesIn(absl::string_view text) {
  size_t count = 1;
  // Blocks whose count fits a byte vectorize well.
  for (; !text.empty(); text = absl::ClippedSubstr(text, 240)) {
    uint8_t in_block = 0;
    for (const char c : text.substr(0, 240))
      in_block += (c == ',') | (c == ':') | (c == '[') | (c == '{');
    count += in_block;
  }
  return count;
}

std::string Start(absl::string_view text) {
  return Str(text.substr(0, kMaxQuotedBytes), text.size() > kMaxQuotedBytes ? "..." : "");
}

}  // namespace

// RapidJSON's handler. Refusing to go deeper is what bounds the parser's recursion.
class JsonDocument::Builder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
 public:
  explicit Builder(JsonValue* values) : next_(values) {}

  bool Null() { return Add(JsonKind::kNull, "null"); }
  bool Bool(bool value) { return Add(JsonKind::kBool, value ? "true" : "false"); }
  bool RawNumber(const char* text, uint32_t size, bool /*copy*/) {
    return Add(JsonKind::kNumber, {text, size});
  }
  bool String(const char* text, uint32_t size, bool /*copy*/) {
    return Add(JsonKind::kString, {text, size});
  }
  bool StartArray() { return Open(JsonKind::kList); }
  bool StartObject() { return Open(JsonKind::kObject); }
  bool EndArray(uint32_t size) { return Close(size); }
  bool EndObject(uint32_t size) { return Close(size); }

 private:
  bool Add(JsonKind kind, absl::string_view text) {
    JsonValue value;
    value.text_ = text.data();
    value.size_ = text.size();
    value.descendants_ = 0;
    value.kind_ = kind;
    *next_++ = value;
    return true;
  }
  bool Open(JsonKind kind) {
    if (depth_ == kMaxDepth) return false;
    open_[depth_++] = next_;
    return Add(kind, "");
  }
  bool Close(uint32_t size) {
    JsonValue* container = open_[--depth_];
    container->size_ = size;
    container->descendants_ = next_ - container - 1;
    return true;
  }

  JsonValue* next_;
  std::array<JsonValue*, kMaxDepth> open_;
  int depth_ = 0;
};

StatusOr<std::unique_ptr<JsonDocument>> JsonDocument::Parse(std::string text) {
  GN_REQUIRE(!absl::StartsWith(text, "\xff\xfe") && !absl::StartsWith(text, "\xfe\xff") &&
                 !absl::StrContains(absl::string_view(text).substr(0, 2), '\0'),
             "the JSON seems to be in UTF-16; send it as UTF-8");
  const size_t size = text.size();
  const size_t start = absl::StartsWith(text, "\xef\xbb\xbf") ? 3 : 0;
  const size_t most_values = MostValuesIn(text);
  if (most_values >= kMaxValues || size > INT32_MAX)
    return ResourceExhausted("the JSON is too large, at ", size, " bytes");
  auto document = std::make_unique<JsonDocument>();
  GN_RETURN_IF_ERROR(document->charge_.Set(most_values * sizeof(JsonValue)));
  document->values_ = std::make_unique_for_overwrite<JsonValue[]>(most_values);
  document->text_ = std::move(text.append(kPaddingBytes, '\0'));

  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseValidateEncodingFlag |
                              rapidjson::kParseNumbersAsStringsFlag |
                              rapidjson::kParseNanAndInfFlag;
  rapidjson::InsituStringStream stream(document->text_.data() + start);
  Builder builder(document->values_.get());
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, builder);
  const size_t offset = start + (result ? stream.Tell() : result.Offset());
  GN_REQUIRE(result.Code() != rapidjson::kParseErrorTermination,
             "the JSON is nested deeper than the limit of ", kMaxDepth);
  GN_REQUIRE(result.Code() != rapidjson::kParseErrorStringInvalidEncoding,
             "a string in the JSON is not UTF-8 at byte ", offset,
             R"(; send other bytes as {"b64": "..."})");
  const absl::string_view rest(document->text_.c_str() + std::min(offset, size));
  GN_REQUIRE(result, "the JSON does not parse at byte ", offset,
             rest.empty() ? "" : ", at " + QuotedStart(rest.substr(0, 20)), ": ",
             absl::StripSuffix(rapidjson::GetParseError_En(result.Code()), "."));
  GN_REQUIRE(offset == size, "the JSON is followed by a zero byte, at byte ", offset);
  return document;
}

StatusOr<const JsonValue*> JsonValue::Find(absl::string_view key) const {
  const JsonValue* found = nullptr;
  for (const Member member : members()) {
    if (member.key != key) continue;
    GN_REQUIRE(!found, "the key ", QuotedStart(key), " appears twice in one object");
    found = &member.value;
  }
  return found;
}

std::string JsonValue::Describe() const {
  if (is_list()) return Str("a list of ", size());
  if (is_object()) return "an object";
  if (is_string()) return Str("the string ", QuotedStart(text()));
  return Str(kind_ == JsonKind::kNumber ? "the number " : "", Start(text()));
}

std::string QuotedStart(absl::string_view text) { return Str("'", Start(text), "'"); }

}  // namespace grapnel
