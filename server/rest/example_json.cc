#include "server/rest/example_json.h"

#include <bit>

#include "formats/wire.h"
#include "session/rest/json_scalars.h"

namespace grapnel {
namespace {

// The numbers of a Feature's fields.
enum class FeatureList : uint8_t { kNone = 0, kBytes = 1, kFloats = 2, kIntegers = 3 };

FeatureList ListFor(const JsonValue& value) {
  if (value.is_string() || IsBase64Object(value)) return FeatureList::kBytes;
  if (value.kind() == JsonKind::kBool) return FeatureList::kIntegers;
  if (value.kind() != JsonKind::kNumber) return FeatureList::kNone;
  const bool is_whole = value.text().find_first_not_of("-0123456789") == absl::string_view::npos;
  return is_whole ? FeatureList::kIntegers : FeatureList::kFloats;
}

// Numbers are packed, so they go without a field's tag.
Status AppendFeatureValue(std::string& out, FeatureList list, const JsonValue& value) {
  if (list == FeatureList::kBytes) {
    std::string bytes;
    GN_REQUIRE(ListFor(value) == list, value.Describe(), " is in a list of strings");
    GN_REQUIRE(FromJson(value, bytes), R"(the text of "b64" is not base64)");
    out += wire::Delimited(1, bytes);
  } else if (list == FeatureList::kFloats) {
    float real = 0;
    GN_REQUIRE(FromJson(value, real), value.Describe(), " is not a value of type float32");
    wire::AppendFixed32(out, std::bit_cast<uint32_t>(real));
  } else {
    int64_t integer = 0;
    if (bool flag = false; FromJson(value, flag)) {
      integer = flag;
    } else {
      GN_REQUIRE(FromJson(value, integer), value.Describe(), " is not a value of type int64");
    }
    wire::AppendVarint(out, integer);
  }
  return OkStatus();
}

StatusOr<std::string> SerializeFeature(const JsonValue& json) {
  const JsonValue::Range<false> values =
      json.is_list() ? json.items() : JsonValue::Range<false>{&json, json.next()};
  FeatureList list = FeatureList::kNone;
  for (const JsonValue& value : values) {
    const FeatureList needed = ListFor(value);
    GN_REQUIRE(needed != FeatureList::kNone, value.Describe(), " cannot be a feature's value");
    // JavaScript writes 1.0 as 1, so one list can have both spellings.
    if (list == FeatureList::kNone ||
        (list == FeatureList::kIntegers && needed == FeatureList::kFloats)) {
      list = needed;
    }
  }
  if (list == FeatureList::kNone) return "";
  std::string payload;
  for (const JsonValue& value : values)
    GN_RETURN_IF_ERROR(AppendFeatureValue(payload, list, value));
  return wire::Delimited(static_cast<int>(list),
                         list == FeatureList::kBytes ? payload : wire::Delimited(1, payload));
}

StatusOr<std::string> SerializeExample(const JsonValue& json) {
  GN_REQUIRE(json.is_object(), "expected an object of features, not ", json.Describe());
  std::string entries;
  for (const auto [name, value] : json.members()) {
    const StatusOr<std::string> feature = SerializeFeature(value);
    if (!feature.ok()) return WithContext(feature.status(), "feature ", QuotedStart(name));
    entries += wire::Delimited(1, wire::Delimited(1, name) + wire::Delimited(2, *feature));
  }
  return wire::Delimited(1, entries);
}

}  // namespace

StatusOr<proto::ExampleInput> ReadExamplesJson(const JsonValue& body) {
  GN_ASSIGN_OR_RETURN(const JsonValue* context, body.Find("context"));
  GN_ASSIGN_OR_RETURN(const JsonValue* examples, body.Find("examples"));
  GN_REQUIRE(examples, R"(the body must have "examples")");
  GN_REQUIRE(examples->is_list() && examples->size() > 0,
             R"("examples" must be a list of one or more, not )", examples->Describe());
  proto::ExampleInput input;
  auto& list = context ? *input.mutable_example_list_with_context() : *input.mutable_example_list();
  if (context) {
    StatusOr<std::string> serialized = SerializeExample(*context);
    GN_RETURN_IF_ERROR(WithContext(serialized.status(), "the context"));
    list.set_context(*std::move(serialized));
  }
  // The model gets the context once for each example, which a small request can make huge.
  MemoryCharge room;
  GN_RETURN_IF_ERROR(
      room.Set(examples->size() * (list.context().size() + 2 * sizeof(std::string))));
  for (const JsonValue& example : examples->items()) {
    StatusOr<std::string> serialized = SerializeExample(example);
    GN_RETURN_IF_ERROR(WithContext(serialized.status(), "example ", list.examples_size()));
    list.add_examples(*std::move(serialized));
  }
  return input;
}

std::string WriteResultsJson(const proto::ClassificationResult& result) {
  std::string json = R"({"results":[)";
  const char* outer_separator = "";
  for (const auto& example : result.classifications()) {
    json.append(std::exchange(outer_separator, ",")).append("[");
    const char* separator = "";
    for (const auto& scored : example.classes()) {
      json.append(std::exchange(separator, ",")).append("[");
      AppendJsonBytes(json, scored.label());
      AppendJson(json += ',', scored.score());
      json += ']';
    }
    json += ']';
  }
  return json + "]}\n";
}

std::string WriteResultsJson(const proto::RegressionResult& result) {
  std::string json = R"({"results":[)";
  const char* separator = "";
  for (const auto& regression : result.regressions())
    AppendJson(json += std::exchange(separator, ","), regression.value());
  return json + "]}\n";
}

}  // namespace grapnel
