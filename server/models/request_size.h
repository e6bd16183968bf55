// What a request grows to in memory, found before that memory is taken. A few bytes on the wire can
// stand for a large object, or for a tensor that repeats one value.
#pragma once

#include <cstdint>

#include "base/status.h"

namespace google::protobuf {
class Descriptor;
}

namespace grapnel {
namespace proto {
class TensorProto;
}

inline constexpr int kMaxRequestDepth = 32;
inline constexpr int kMaxRequestMessages = 1 << 16;
inline constexpr int kMaxRequestFields = 1 << 22;  // A packed list of numbers is one.

// About the bytes that a message of this type takes once it is parsed. ResourceExhausted past the
// limits above.
StatusOr<int64_t> ParsedSize(absl::string_view bytes, const google::protobuf::Descriptor& type);

// The bytes of its elements; the largest number where that overflows. 0 for one that is invalid.
int64_t ImportedSize(const proto::TensorProto& tensor);

}  // namespace grapnel
