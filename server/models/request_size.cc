#include "server/models/request_size.h"

#include <google/protobuf/descriptor.h>

#include <algorithm>

#include "formats/raw_tensor.h"
#include "formats/wire.h"
#include "proto/graph.pb.h"

namespace grapnel {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

enum WireType { kVarint, kFixed64, kDelimited, kGroupStart, kGroupEnd, kFixed32 };

constexpr int64_t kBytesPerMessage = sizeof(proto::TensorProto);
constexpr int64_t kBytesPerField = 48;

struct Tally {
  int64_t messages = 0;
  int64_t fields = 0;
  int64_t bytes = 0;
};

int64_t SizeOfPayload(absl::string_view payload, const FieldDescriptor* field) {
  const bool is_varint_list = field && field->is_packable() &&
                              field->cpp_type() != FieldDescriptor::CPPTYPE_FLOAT &&
                              field->cpp_type() != FieldDescriptor::CPPTYPE_DOUBLE;
  if (!is_varint_list) return std::ssize(payload);
  const auto ends_varint = [](char byte) { return (byte & 0x80) == 0; };
  return std::ranges::count_if(payload, ends_varint) * int64_t{sizeof(int64_t)};
}

Status Count(absl::string_view bytes, const Descriptor& type, int depth, Tally& tally) {
  const auto over = [](int limit, const char* what) {
    return ResourceExhausted("the request has more than the server's limit of ", limit, " ", what);
  };
  if (depth > kMaxRequestDepth) return over(kMaxRequestDepth, "levels of nesting");
  if (++tally.messages > kMaxRequestMessages) return over(kMaxRequestMessages, "messages");
  while (!bytes.empty()) {
    if (++tally.fields > kMaxRequestFields) return over(kMaxRequestFields, "fields");
    const std::optional<uint64_t> tag = wire::TakeVarint(bytes);
    std::optional<uint64_t> length;
    if (const uint64_t kind = tag.value_or(kGroupEnd) & 7; kind == kDelimited) {
      length = wire::TakeVarint(bytes);
    } else if (kind == kFixed64 || kind == kFixed32) {
      length = kind == kFixed64 ? 8 : 4;
    } else if (kind == kVarint && wire::TakeVarint(bytes)) {
      length = 0;
    }
    // No message of these protocols has a group.
    const auto payload = length ? wire::TakeBytes(bytes, *length) : std::nullopt;
    GN_REQUIRE(payload.has_value(), "the request does not parse");
    if ((*tag & 7) != kDelimited) continue;
    const FieldDescriptor* field = type.FindFieldByNumber(static_cast<uint32_t>(*tag) >> 3);
    if (field && field->message_type()) {
      GN_RETURN_IF_ERROR(Count(*payload, *field->message_type(), depth + 1, tally));
    } else {
      tally.bytes += SizeOfPayload(*payload, field);
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<int64_t> ParsedSize(absl::string_view bytes, const Descriptor& type) {
  Tally tally;
  GN_RETURN_IF_ERROR(Count(bytes, type, /*depth=*/1, tally));
  return tally.bytes + tally.messages * kBytesPerMessage + tally.fields * kBytesPerField;
}

int64_t ImportedSize(const proto::TensorProto& tensor) {
  if (!IsStorable(tensor.dtype())) return 0;
  int64_t elements = 1;
  for (const auto& dim : tensor.tensor_shape().dim()) {
    if (dim.size() < 0) return 0;
    elements = MultiplyDims(elements, dim.size());
  }
  const int64_t bytes = MultiplyDims(elements, SizeOf(static_cast<DType>(tensor.dtype())));
  const auto& strings = tensor.string_val();
  if (strings.empty() || elements <= strings.size()) return bytes;
  return AddDims(bytes, MultiplyDims(elements - strings.size(), std::ssize(*strings.rbegin())));
}

}  // namespace grapnel
