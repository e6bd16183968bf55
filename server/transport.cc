// Every thread waits on one completion queue. The one that gets a request serves it, after making
// sure that another still waits, so a call changes threads nowhere and a blocked step holds no one.
// Threads that are not needed there rest for a while before they end.
#include "server/transport.h"

#include <google/protobuf/message.h>
#include <grpc/support/log.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "base/printable.h"
#include "session/remote/protocol.h"

namespace grapnel {
namespace {

using google::protobuf::Message;
using Serialization = grpc::SerializationTraits<Message>;

constexpr int kMaxWaitingThreads = 4;
constexpr std::chrono::seconds kRestingTime(2);
// Errors travel as metadata, of which clients take 8 KiB, and escaping can triple a byte.
constexpr size_t kMaxErrorBytes = 2500;

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const TlsPems& tls) {
  if (tls.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls.authority.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                            : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.authority;
  options.pem_key_cert_pairs.push_back({tls.key, tls.certificate});
  return grpc::SslServerCredentials(options);
}

class GrpcTransport final : public Transport {
 public:
  GrpcTransport(const ServerLimits& limits, Handler handler, RefusalObserver on_refusal)
      : limits_(limits), handler_(std::move(handler)), on_refusal_(std::move(on_refusal)) {}
  ~GrpcTransport() override;

  Status Open(const TlsPems& tls);
  void Adopt(int descriptor) override;
  void Drain(const Cancellation& deadline) override;

 private:
  class Call;
  // What the queue's tags point to.
  struct Event {
    Call* call;
    void (Call::*handle)(bool ok);
  };

  struct RestingThread {
    std::condition_variable woken;
    bool is_needed = false;
  };

  void AwaitCall();
  Status Admit();
  void Release();
  Status KeepAThreadWaiting();
  void StartThread();
  bool Rest(std::unique_lock<std::mutex>& lock);
  void Work(std::list<std::thread>::iterator self);

  const ServerLimits limits_;
  const Handler handler_;
  const RefusalObserver on_refusal_;
  Cancellation stopping_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool draining_ = false;
  bool closing_ = false;
  int calls_ = 0;    // That exist, awaited ones too.
  int running_ = 0;  // That were admitted.
  int waiting_threads_ = 0;
  std::vector<RestingThread*> resting_;  // The last to come is woken first, so that the others end.
  std::list<std::thread> threads_;
  std::thread retired_;  // The last thread that ended; the next one to end joins it.
};

// Deletes itself once gRPC has reported both its last operation and its end.
class GrpcTransport::Call final : public IncomingCall {
 public:
  explicit Call(GrpcTransport& transport)
      : transport_(transport), cancellation_(0, &transport.stopping_) {
    context_.AsyncNotifyWhenDone(&ended_);
    grpc::ServerCompletionQueue* queue = transport.queue_.get();
    transport.service_.RequestCall(&context_, &stream_, queue, queue, &arrived_);
  }

  const std::string& method() const override { return context_.method(); }
  std::string peer() const override { return context_.peer(); }
  const Cancellation& cancellation() const override { return cancellation_; }
  int64_t request_bytes() const override { return request_bytes_; }

  absl::string_view SerializedRequest() override {
    if (!request_.TrySingleSlice(&whole_request_).ok()) request_.DumpToSingleSlice(&whole_request_);
    request_.Clear();
    return {reinterpret_cast<const char*>(whole_request_.begin()), whole_request_.size()};
  }

  Status ReadRequest(Message& request) override {
    GN_REQUIRE(Serialization::Deserialize(&request_, &request).ok(), "the request to ", method(),
               " does not parse");
    return OkStatus();
  }

  Status SetResponse(const Message& response) override {
    GN_RETURN_IF_ERROR(
        CheckMessageSize(static_cast<int64_t>(response.ByteSizeLong()), transport_.limits_));
    bool owns_buffer = false;
    const grpc::Status status = Serialization::Serialize(response, &response_, &owns_buffer);
    return status.ok() ? OkStatus() : Internal(status.error_message());
  }

 private:
  void OnArrival(bool ok) {
    if (!ok) return Delete();  // A call that never began is not reported as ended.
    transport_.AwaitCall();
    const Status admitted = transport_.Admit();
    is_admitted_ = admitted.ok();
    is_admitted_ ? stream_.Read(&request_, &read_) : Refuse(admitted);
  }

  void OnRequest(bool ok) {
    if (!ok) return Refuse(InvalidArgument("the call has no request, or one that is too large"));
    request_bytes_ = static_cast<int64_t>(request_.Length());
    const Status spare = transport_.KeepAThreadWaiting();
    spare.ok() ? Finish(transport_.handler_(*this)) : Refuse(spare);
  }

  void Refuse(const Status& why) {
    if (transport_.on_refusal_) transport_.on_refusal_(method(), why);
    Finish(why);
  }

  void Finish(const Status& status) {
    if (status.ok()) return stream_.WriteAndFinish(response_, {}, grpc::Status::OK, &finished_);
    stream_.Finish(
        {static_cast<grpc::StatusCode>(status.code()), ErrorText(status, kMaxErrorBytes)},
        &finished_);
  }

  void OnFinish(bool /*ok*/) {
    if (is_admitted_) transport_.Release();
    if (--unreported_ == 0) Delete();
  }

  void OnEnd(bool /*ok*/) {
    cancellation_.Cancel();
    if (--unreported_ == 0) Delete();
  }

  void Delete() {
    GrpcTransport& transport = transport_;
    delete this;
    const std::lock_guard lock(transport.mutex_);
    --transport.calls_;
    transport.changed_.notify_all();
  }

  GrpcTransport& transport_;
  Cancellation cancellation_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer request_;
  grpc::Slice whole_request_;
  grpc::ByteBuffer response_;
  int64_t request_bytes_ = 0;
  bool is_admitted_ = false;
  std::atomic<int> unreported_ = 2;
  Event arrived_{this, &Call::OnArrival};
  Event read_{this, &Call::OnRequest};
  Event finished_{this, &Call::OnFinish};
  Event ended_{this, &Call::OnEnd};
};

Status GrpcTransport::Open(const TlsPems& tls) {
  grpc::ServerBuilder builder;
  builder.SetMaxReceiveMessageSize(static_cast<int>(limits_.max_message_bytes));
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(MemoryLimit()));
  // gRPC would unpack a message before it looks at its size.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP})
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  builder.RegisterAsyncGenericService(&service_);
  acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, CredentialsOf(tls));
  queue_ = builder.AddCompletionQueue();
  server_ = builder.BuildAndStart();
  if (!server_) return Internal("gRPC did not start");
  AwaitCall();
  const std::lock_guard lock(mutex_);
  StartThread();
  return OkStatus();
}

GrpcTransport::~GrpcTransport() {
  using std::chrono_literals::operator""ms;
  if (server_) {
    stopping_.Cancel();
    Drain(Cancellation(/*timeout_seconds=*/1));  // So that the clients hear why.
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
      for (RestingThread* thread : resting_) thread->woken.notify_one();
    }
    // A client that is idle does not answer gRPC's farewell.
    server_->Shutdown(std::chrono::system_clock::now() + 200ms);
  }
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return calls_ == 0; });
  if (queue_) queue_->Shutdown();
  changed_.wait(lock, [&] { return threads_.empty(); });
  if (retired_.joinable()) retired_.join();
}

void GrpcTransport::Adopt(int descriptor) {
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
  connection.fd = descriptor;
  acceptor_->HandleNewConnection(&connection);
}

void GrpcTransport::Drain(const Cancellation& deadline) {
  std::unique_lock lock(mutex_);
  draining_ = true;
  while (running_ > 0 && deadline.Check().ok())
    changed_.wait_for(lock, std::chrono::milliseconds(Cancellation::kPollMillis));
}

void GrpcTransport::AwaitCall() {
  const std::lock_guard lock(mutex_);
  if (closing_) return;
  ++calls_;
  new Call(*this);
}

Status GrpcTransport::Admit() {
  const std::lock_guard lock(mutex_);
  if (draining_) return Unavailable("the server is stopping");
  if (running_ >= limits_.max_calls) {
    return ResourceExhausted("the server is running its limit of ", limits_.max_calls,
                             " calls (`max_calls`)");
  }
  ++running_;
  return OkStatus();
}

void GrpcTransport::Release() {
  const std::lock_guard lock(mutex_);
  --running_;
}

Status GrpcTransport::KeepAThreadWaiting() {
  const std::lock_guard lock(mutex_);
  if (waiting_threads_ > 0) return OkStatus();
  if (!resting_.empty()) {
    resting_.back()->is_needed = true;
    resting_.back()->woken.notify_one();
    resting_.pop_back();
    ++waiting_threads_;
    return OkStatus();
  }
  try {
    StartThread();
  } catch (const std::system_error& error) {
    return ResourceExhausted("the server cannot start a thread: ", error.what());
  }
  return OkStatus();
}

// The caller holds the mutex.
void GrpcTransport::StartThread() {
  std::list<std::thread> started(1);
  started.front() = std::thread(&GrpcTransport::Work, this, started.begin());
  threads_.splice(threads_.end(), started);
  ++waiting_threads_;
}

// Whether it was woken to wait on the queue, for which it has been counted.
bool GrpcTransport::Rest(std::unique_lock<std::mutex>& lock) {
  RestingThread self;
  resting_.push_back(&self);
  self.woken.wait_for(lock, kRestingTime, [&] { return self.is_needed || closing_; });
  if (!self.is_needed) std::erase(resting_, &self);
  return self.is_needed;
}

void GrpcTransport::Work(std::list<std::thread>::iterator self) {
  void* tag = nullptr;
  bool ok = false;
  std::unique_lock lock(mutex_, std::defer_lock);
  while (queue_->Next(&tag, &ok)) {
    lock.lock();
    --waiting_threads_;
    lock.unlock();
    const auto [call, handle] = *static_cast<Event*>(tag);
    (call->*handle)(ok);
    lock.lock();
    if (waiting_threads_ < kMaxWaitingThreads) {
      ++waiting_threads_;
    } else if (!Rest(lock)) {
      break;
    }
    lock.unlock();
  }
  if (!lock) lock.lock();
  std::thread previous = std::exchange(retired_, std::move(*self));
  threads_.erase(self);
  changed_.notify_all();
  lock.unlock();
  if (previous.joinable()) previous.join();
}

}  // namespace

StatusOr<TlsPems> ReadServerTls(const TlsFiles& files) {
  GN_REQUIRE(
      files.empty() || !files.certificate.empty(),
      "a server with TLS needs its own certificate and key (`tls_certificate` and `tls_key`)");
  return ReadTlsFiles(files);
}

void MakeGrpcLogPrintable() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    std::fputs(Lines("grpc: ", std::string(entry->message), "\n").ToString().c_str(), stderr);
  });
}

StatusOr<std::unique_ptr<Transport>> Transport::Start(const ServerLimits& limits,
                                                      const TlsPems& tls, Handler handler,
                                                      RefusalObserver on_refusal) {
  auto transport =
      std::make_unique<GrpcTransport>(limits, std::move(handler), std::move(on_refusal));
  GN_RETURN_IF_ERROR(transport->Open(tls));
  return transport;
}

}  // namespace grapnel
