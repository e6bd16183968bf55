// What the HTTP server and the client both know of a message.
#pragma once

#include <cstdint>
#include <string>

#include "base/status.h"

namespace grapnel {

// The first line, and what the header fields say.
struct HttpHead {
  std::string method;  // Of a request.
  std::string target;  // Of a request.
  int status = 0;      // Of a response.
  bool keeps_alive = false;
  bool expects_continue = false;
  int64_t content_length = 0;    // -1 where only the body's end will show it.
  std::string content_encoding;  // In lower case.
};

struct HttpResponse {
  int status = 200;
  std::string body;
  const char* content_type = "application/json";  // The client leaves it unread.
};

// As TensorFlow Serving maps them.
int HttpStatusOf(absl::StatusCode code);
// The other way; of the codes that share a status, the most general.
absl::StatusCode StatusCodeOf(int http_status);
// "Not Found", for 404.
absl::string_view ReasonPhrase(int http_status);

}  // namespace grapnel
