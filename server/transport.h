// Unary gRPC calls, each served on the thread that received it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/cancellation.h"
#include "server/limits.h"
#include "session/tls.h"

namespace google::protobuf {
class Message;
}

namespace grapnel {

class IncomingCall {
 public:
  virtual const std::string& method() const = 0;  // "/package.Service/Method".
  virtual std::string peer() const = 0;
  // Fires when the client cancels, runs out of time or goes, and when the server stops.
  virtual const Cancellation& cancellation() const = 0;
  virtual int64_t request_bytes() const = 0;
  // Call one of these two, once. The bytes last until the handler returns.
  virtual absl::string_view SerializedRequest() = 0;
  virtual Status ReadRequest(google::protobuf::Message& request) = 0;
  // What is sent if the handler succeeds.
  virtual Status SetResponse(const google::protobuf::Message& response) = 0;

 protected:
  ~IncomingCall() = default;
};

class Transport {
 public:
  using Handler = std::function<Status(IncomingCall&)>;
  // Is told of each call that ends before it reaches the handler.
  using RefusalObserver = std::function<void(const std::string& method, const Status& why)>;

  static StatusOr<std::unique_ptr<Transport>> Start(const ServerLimits& limits, const TlsPems& tls,
                                                    Handler handler,
                                                    RefusalObserver on_refusal = {});
  // Cancels the calls that still run, and waits for their handlers.
  virtual ~Transport() = default;

  // Takes over a connected, non-blocking socket.
  virtual void Adopt(int descriptor) = 0;
  // Refuses new calls, and waits for the running ones until `deadline` fires.
  virtual void Drain(const Cancellation& deadline) = 0;
};

// Refuses files that lack the server's own certificate.
StatusOr<TlsPems> ReadServerTls(const TlsFiles& files);

// For the whole process: gRPC's own log can quote what a peer sent.
void MakeGrpcLogPrintable();

}  // namespace grapnel
