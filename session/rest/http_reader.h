// Reads HTTP/1 messages, one after another, with Boost.Beast's parser.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/memory_charge.h"
#include "session/rest/http_message.h"

namespace grapnel {

// A malformed message is InvalidArgument, one past a limit OutOfRange, and one that is cut off
// Unavailable. Nothing can be read after an error, but `ReadBody` may be called again after one
// that its source gave.
class HttpReader {
 public:
  static constexpr size_t kMaxHeadBytes = 32 << 10;

  enum class Expects : uint8_t { kRequests, kResponses };
  // Fills some of a buffer and says how much; 0 is the end.
  using Source = std::function<StatusOr<size_t>(char* buffer, size_t capacity)>;

  static std::unique_ptr<HttpReader> Create(Expects expects, Source source);
  virtual ~HttpReader() = default;

  // Waits for a message's first byte.
  virtual Status AwaitMessage() = 0;
  virtual StatusOr<HttpHead> ReadHead() = 0;
  // Of the last head. `charge` grows with it.
  virtual StatusOr<std::string> ReadBody(int64_t max_bytes, MemoryCharge& charge) = 0;
};

}  // namespace grapnel
