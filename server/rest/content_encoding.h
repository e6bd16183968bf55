#pragma once

#include <string>

#include "base/memory_charge.h"

namespace grapnel {

// Unimplemented unless a request's body can be sent with this Content-Encoding.
Status CheckContentEncoding(absl::string_view encoding);

// OutOfRange as soon as the result passes `max_bytes`. `charge` holds `body`, and then the result.
StatusOr<std::string> DecodeContent(absl::string_view encoding, std::string body, int64_t max_bytes,
                                    MemoryCharge& charge);

}  // namespace grapnel
