// HTTP/1.1 within limits. A request is read, handled and answered on its connection's thread, so
// it changes threads nowhere, and one that is slow holds up no other.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "server/listener.h"
#include "server/rest/connection_table.h"
#include "server/rest/rest_server.h"
#include "session/rest/http_message.h"
#include "session/rest/socket_stream.h"

namespace grapnel {

class HttpRequest {
 public:
  virtual const HttpHead& head() const = 0;
  virtual const HttpConnection& connection() const = 0;
  // Whether it began after the drain did, which does not wait for it.
  virtual bool is_late() const = 0;
  // Call it at most once. A request can be refused without it, before its body is even sent.
  virtual StatusOr<std::string> ReadBody() = 0;

 protected:
  ~HttpRequest() = default;
};

// {"error": MESSAGE}, with the HTTP status for the error's code.
HttpResponse ErrorResponse(const Status& error);

// Thread-safe. Destroying it cancels the requests that still run, and waits for their handlers.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(HttpRequest&)>;

  static StatusOr<std::unique_ptr<HttpServer>> Start(const RestOptions& options, Handler handler);

  const Address& address() const { return listener_->address(); }
  // From now on requests are late, and each connection is closed after its next answer.
  void BeginDrain() { is_draining_ = true; }
  // Waits for the answers to the requests that are not late, until `deadline` fires.
  void AwaitAnswers(const Cancellation& deadline) const;

 private:
  class Exchange;

  HttpServer(const RestOptions& options, Handler handler);
  void Serve(HttpConnection& connection);

  const RestOptions options_;
  const Handler handler_;
  TlsContext tls_;
  std::atomic<bool> is_draining_ = false;
  std::atomic<int> unanswered_ = 0;
  ConnectionTable connections_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace grapnel
