// Single values to and from the JSON of TensorFlow Serving's REST API.
#pragma once

#include <string>

#include "session/rest/json_document.h"

namespace grapnel {

// These give false for a value of another kind, and for one that the type cannot hold. Floats are
// rounded, but never to infinity; integers are exact.
bool FromJson(const JsonValue& value, bool& out);
bool FromJson(const JsonValue& value, int64_t& out);
bool FromJson(const JsonValue& value, uint64_t& out);
bool FromJson(const JsonValue& value, float& out);
bool FromJson(const JsonValue& value, double& out);
// A string, or {"b64": "..."}.
bool FromJson(const JsonValue& value, std::string& out);

// Whether `value` is {"b64": STRING}, which stands for bytes and not for named values.
bool IsBase64Object(const JsonValue& value);

void AppendJson(std::string& out, bool value);
void AppendJson(std::string& out, int64_t value);
void AppendJson(std::string& out, uint64_t value);
// The fewest digits that read back the same, never spelt as an integer; NaN and Infinity as such.
void AppendJson(std::string& out, float value);
void AppendJson(std::string& out, double value);
// A string where `bytes` is UTF-8, and otherwise {"b64": "..."}.
void AppendJsonBytes(std::string& out, absl::string_view bytes);
void AppendJsonBase64(std::string& out, absl::string_view bytes);

// A JSON string, for a key or a message. Bytes that are not UTF-8 are spelt out: \xff.
std::string JsonString(absl::string_view text);

}  // namespace grapnel
