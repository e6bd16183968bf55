// JSON as TensorFlow Serving reads it, with NaN and Infinity. RapidJSON parses it into one flat
// array. Numbers stay text until their type is known, so each is rounded once, or not at all.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/memory_charge.h"
#include "base/status.h"

namespace grapnel {

enum class JsonKind : uint8_t { kNull, kBool, kNumber, kString, kList, kObject };

// Lives in its document, where what it holds follows it directly.
class JsonValue {
 public:
  struct Member {
    absl::string_view key;
    const JsonValue& value;
  };

  template <bool kOfMembers>
  struct Iterator {
    decltype(auto) operator*() const {
      if constexpr (kOfMembers) {
        return Member{at->text(), at[1]};
      } else {
        return *at;
      }
    }
    void operator++() { at = at[kOfMembers].next(); }
    bool operator==(const Iterator&) const = default;

    const JsonValue* at;
  };

  template <bool kOfMembers>
  struct Range {
    Iterator<kOfMembers> begin() const { return {first}; }
    Iterator<kOfMembers> end() const { return {last}; }

    const JsonValue* first;
    const JsonValue* last;
  };

  JsonKind kind() const { return kind_; }
  bool is_list() const { return kind_ == JsonKind::kList; }
  bool is_object() const { return kind_ == JsonKind::kObject; }
  bool is_string() const { return kind_ == JsonKind::kString; }

  // A string's bytes, or the spelling of a number, a bool or null. Empty for the rest.
  absl::string_view text() const { return {text_, is_list() || is_object() ? 0 : size_}; }
  // Of a list or an object.
  int64_t size() const { return size_; }
  // These are empty for a value of another kind.
  Range<false> items() const { return {this + 1, is_list() ? next() : this + 1}; }
  Range<true> members() const { return {this + 1, is_object() ? next() : this + 1}; }
  // Null where this has no such member. A key that repeats is an error: parsers disagree on it.
  StatusOr<const JsonValue*> Find(absl::string_view key) const;

  // The value after this one and all that it holds.
  const JsonValue* next() const { return this + 1 + descendants_; }
  // For messages, and short: `the number 1.5`, `a list of 3`.
  std::string Describe() const;

 private:
  friend class JsonDocument;

  const char* text_;
  uint32_t size_;
  uint32_t descendants_ : 29;
  JsonKind kind_ : 3;
};

class JsonDocument {
 public:
  static constexpr int kMaxDepth = 64;

  // `text` is UTF-8, with or without a byte order mark. The values count against the memory limit.
  static StatusOr<std::unique_ptr<JsonDocument>> Parse(std::string text);

  const JsonValue& root() const { return values_[0]; }

 private:
  class Builder;

  std::string text_;
  std::unique_ptr<JsonValue[]> values_;
  MemoryCharge charge_;
};

// The start of a client's text, quoted, for a message.
std::string QuotedStart(absl::string_view text);

}  // namespace grapnel
