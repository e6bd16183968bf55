// A blocking HTTP/1.1 client that keeps its connection alive.
#pragma once

#include <memory>
#include <string>

#include "base/cancellation.h"
#include "session/remote/address.h"
#include "session/rest/http_message.h"
#include "session/tls.h"

namespace grapnel {

struct HttpUrl {
  // Takes "http://HOST[:PORT][/PATH]" and "https://...".
  static StatusOr<HttpUrl> Parse(absl::string_view text);

  Address address;
  bool uses_tls = false;
  std::string path;  // Empty, or with a slash at its start and none at its end.
};

// For one thread at a time. It talks only to the address that it was given: it follows no
// redirect, and takes no proxy from the environment.
class HttpClient {
 public:
  // Connects at the first request. `tls` is for https; without an authority, the system's are used.
  static StatusOr<std::unique_ptr<HttpClient>> Create(const HttpUrl& url, const TlsFiles& tls = {});
  virtual ~HttpClient() = default;

  // `path` is the whole path, without the URL's. `cancellation` carries the timeout. An answer with
  // any HTTP status is a success here, and a connection that fails is Unavailable. No request is
  // sent twice.
  virtual StatusOr<HttpResponse> Get(absl::string_view path, const Cancellation& cancellation) = 0;
  virtual StatusOr<HttpResponse> Post(absl::string_view path, absl::string_view json,
                                      const Cancellation& cancellation) = 0;
};

}  // namespace grapnel
