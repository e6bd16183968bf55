// What clients may do to a server.
#pragma once

#include <cstdint>
#include <limits>

#include "base/status.h"

namespace grapnel {

// Tensors and graphs are also bounded by the process's memory limit; see base/buffer.h.
struct ServerLimits {
  int64_t max_message_bytes = int64_t{1} << 30;  // Of a request or an answer; below 2 GiB.
  int max_sessions = 256;
  int max_connections = 512;
  int max_calls = 256;  // That run at once, each on a thread.
  // A session is freed this long after the last connection that used it has closed. gRPC closes
  // an idle client's, so by default the session stays until its place or its memory is needed.
  double reconnect_seconds = std::numeric_limits<double>::infinity();
  // Unless 0, a session is also freed when it has not been used for this long.
  double idle_seconds = 0;
  double drain_seconds = 30;
  bool allow_file_reads = false;
  bool allow_file_writes = false;
};

Status CheckLimits(const ServerLimits& limits);
// ResourceExhausted for an answer of this size, where it is over the limit.
Status CheckMessageSize(int64_t bytes, const ServerLimits& limits);

}  // namespace grapnel
