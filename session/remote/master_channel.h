// A connection to a MasterService.
#pragma once

#include <memory>
#include <string>

#include "base/cancellation.h"
#include "session/tls.h"

namespace google::protobuf {
class Message;
}
namespace grpc {
class Channel;
class ClientContext;
class CompletionQueue;
}  // namespace grpc

namespace grapnel {

// To "grpc://HOST:PORT". It connects at its first call, and never through a proxy.
StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& target,
                                                     const TlsFiles& tls);
// Waits for the queue's one call to finish. Gives why it was cancelled, if it was.
Status AwaitCall(grpc::CompletionQueue& queue, grpc::ClientContext& context,
                 const Cancellation& cancellation);
// For a status that a server sent.
Status ErrorOfCall(int code, const std::string& message);

// Thread-safe.
class MasterChannel {
 public:
  static StatusOr<MasterChannel> Open(const std::string& target, const TlsFiles& tls);

  // A target that cannot be reached is Unavailable at once. Cancelling also stops the server's
  // work.
  Status Call(const char* method, const google::protobuf::Message& request,
              google::protobuf::Message& response, const Cancellation& cancellation) const;
  // The error for a status that the target sent.
  Status ErrorOf(int code, const std::string& message) const;

 private:
  std::string target_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace grapnel
