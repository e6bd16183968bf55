#include "session/remote/master_channel.h"

#include <google/protobuf/message.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/security/credentials.h>

#include <chrono>
#include <climits>

#include "formats/messages.h"
#include "session/remote/address.h"
#include "session/remote/protocol.h"

namespace grapnel {
namespace {

using google::protobuf::Message;

StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsOf(const TlsFiles& tls) {
  if (tls.empty()) return grpc::InsecureChannelCredentials();
  GN_REQUIRE(!tls.authority.empty(),
             "TLS needs the authority that signed the server's certificate (`tls_authority`)");
  GN_ASSIGN_OR_RETURN(const TlsPems pems, ReadTlsFiles(tls));
  return grpc::SslCredentials({pems.authority, pems.key, pems.certificate});
}

}  // namespace

StatusOr<std::shared_ptr<grpc::Channel>> OpenChannel(const std::string& target,
                                                     const TlsFiles& tls) {
  GN_ASSIGN_OR_RETURN(const Address address, Address::ParseTarget(target));
  GN_REQUIRE(address.port > 0, "the target '", target, "' needs a port other than 0");
  GN_ASSIGN_OR_RETURN(const auto credentials, CredentialsOf(tls));
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // A connection of its own, which no earlier failure holds back and whose end the server sees.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Errors travel as metadata, and TensorFlow's are long.
  arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, 1 << 20);
  // Newer versions of gRPC would hang up after half an hour without a call.
  arguments.SetInt(GRPC_ARG_CLIENT_IDLE_TIMEOUT_MS, INT_MAX);
  // Pings during a call find a server that has vanished. By default a gRPC server, such as
  // TensorFlow's, hangs up on a client that pings more often than every five minutes.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 310'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 60'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Without the scheme, a host named "unix" would be taken for one.
  return grpc::CreateCustomChannel("dns:///" + address.ToString(), credentials, arguments);
}

Status AwaitCall(grpc::CompletionQueue& queue, grpc::ClientContext& context,
                 const Cancellation& cancellation) {
  Status stopped;
  void* tag = nullptr;
  bool ok = false;
  const std::chrono::milliseconds poll(Cancellation::kPollMillis);
  while (queue.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + poll) ==
         grpc::CompletionQueue::TIMEOUT) {
    stopped = cancellation.Check();
    if (!stopped.ok()) context.TryCancel();
  }
  return stopped;
}

Status ErrorOfCall(int code, const std::string& message) {
  const bool is_known = code > 0 && code <= grpc::StatusCode::UNAUTHENTICATED;
  return {is_known ? static_cast<absl::StatusCode>(code) : absl::StatusCode::kUnknown, message};
}

StatusOr<MasterChannel> MasterChannel::Open(const std::string& target, const TlsFiles& tls) {
  MasterChannel channel;
  channel.target_ = target;
  GN_ASSIGN_OR_RETURN(channel.channel_, OpenChannel(target, tls));
  return channel;
}

Status MasterChannel::Call(const char* method, const Message& request, Message& response,
                           const Cancellation& cancellation) const {
  GN_RETURN_IF_ERROR(cancellation.Check());
  if (const size_t bytes = request.ByteSizeLong(); bytes > kMaxMessageBytes) {
    return ResourceExhausted(method, " would send ", bytes, " bytes; a message holds under 2 GiB");
  }
  grpc::ClientContext context;
  grpc::CompletionQueue queue;
  grpc::Status status;
  const std::string path = Str(kMasterService, method);
  const auto call = grpc::TemplatedGenericStub<Message, Message>(channel_).PrepareUnaryCall(
      &context, path, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);

  const Status stopped = AwaitCall(queue, context, cancellation);
  if (status.ok()) return OkStatus();
  if (!stopped.ok()) return WithContext(stopped, target_, ": ", method);
  return ErrorOf(status.error_code(), status.error_message());
}

Status MasterChannel::ErrorOf(int code, const std::string& message) const {
  const Status error = ErrorOfCall(code, message);
  return WithContext(
      error, target_,
      absl::IsUnavailable(error) ? ", or a task of its cluster, is unreachable" : "");
}

}  // namespace grapnel
