#include "session/rest/socket_stream.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "base/clock.h"

namespace grapnel {
namespace {

constexpr int64_t kNanosEarnedPerByte = 1'000'000'000 / 1024;
constexpr size_t kTlsRecordBytes = 16 << 10;

Status SocketError(int number) { return Unavailable(std::system_category().message(number)); }

std::string TakeOpenSslReason() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason ? reason : "the connection was closed";
}

StatusOr<TlsContext> MakeTlsContext(const TlsFiles& files) {
  GN_RETURN_IF_ERROR(ReadTlsFiles(files).status());  // It names the file at fault, and the fault.
  TlsContext context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* settings = context.get();
  if (!settings) return Internal("OpenSSL did not start");
  SSL_CTX_set_min_proto_version(settings, TLS1_2_VERSION);
  // HTTP shows for itself where a message is cut off.
  SSL_CTX_set_options(settings, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  const bool has_identity =
      files.certificate.empty() ||
      (SSL_CTX_use_certificate_chain_file(settings, files.certificate.c_str()) == 1 &&
       SSL_CTX_use_PrivateKey_file(settings, files.key.c_str(), SSL_FILETYPE_PEM) == 1);
  GN_REQUIRE(has_identity, files.certificate, ": ", TakeOpenSslReason());
  GN_REQUIRE(
      files.authority.empty() || SSL_CTX_load_verify_file(settings, files.authority.c_str()) == 1,
      files.authority, ": ", TakeOpenSslReason());
  return context;
}

int64_t ToNanos(double seconds) { return static_cast<int64_t>(std::min(seconds, 1e9) * 1e9); }

}  // namespace

StatusOr<TlsContext> ServerTlsContext(const TlsFiles& files) {
  GN_REQUIRE(!files.certificate.empty(),
             "a server's TLS needs a certificate and its key (`tls_certificate` and `tls_key`)");
  GN_ASSIGN_OR_RETURN(TlsContext context, MakeTlsContext(files));
  if (!files.authority.empty())
    SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Without a name, OpenSSL fails each client with a certificate that resumes a session.
  constexpr unsigned char kName[] = "grapnel";
  SSL_CTX_set_session_id_context(context.get(), kName, sizeof(kName));
  return context;
}

StatusOr<TlsContext> ClientTlsContext(const TlsFiles& files) {
  GN_ASSIGN_OR_RETURN(TlsContext context, MakeTlsContext(files));
  if (files.authority.empty()) SSL_CTX_set_default_verify_paths(context.get());
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  return context;
}

SocketStream::~SocketStream() {
  SSL_free(tls_);
  if (owns_socket_) close(descriptor_);
}

StatusOr<std::unique_ptr<SocketStream>> SocketStream::Connect(const Address& address,
                                                              const Cancellation& cancellation) {
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), Str(address.port).c_str(), &wanted, &found))
    return Unavailable(gai_strerror(error));
  const absl::Cleanup release = [found] { freeaddrinfo(found); };
  int error = 0;
  for (const addrinfo* next = found; next; next = next->ai_next) {
    const int descriptor = socket(next->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0) {
      error = errno;
      continue;
    }
    auto stream = std::make_unique<SocketStream>(descriptor);
    stream->owns_socket_ = true;
    stream->Watch(cancellation);
    const int on = 1;
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    error = connect(descriptor, next->ai_addr, next->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
      GN_RETURN_IF_ERROR(stream->Await(POLLOUT));
      socklen_t size = sizeof(error);
      getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &error, &size);
    }
    if (error == 0) return stream;
  }
  return SocketError(error);
}

void SocketStream::SetDeadline(double seconds) {
  deadline_nanos_ = NowNanos() + ToNanos(seconds);
  stall_nanos_ = 0;
}

void SocketStream::RequireProgress(double seconds) {
  SetDeadline(seconds);
  stall_nanos_ = ToNanos(seconds);
}

void SocketStream::CountProgress(size_t bytes) {
  if (stall_nanos_ == 0) return;
  deadline_nanos_ = std::min(deadline_nanos_ + static_cast<int64_t>(bytes) * kNanosEarnedPerByte,
                             NowNanos() + stall_nanos_);
}

Status SocketStream::Await(int16_t events) {
  while (true) {
    if (cancellation_) GN_RETURN_IF_ERROR(cancellation_->Check());
    const int64_t nanos_left = deadline_nanos_ - NowNanos();
    if (nanos_left <= 0) return DeadlineExceeded("the connection stalled");
    const int64_t millis = std::min<int64_t>(nanos_left / 1'000'000 + 1,
                                             cancellation_ ? Cancellation::kPollMillis : 60'000);
    pollfd entry{descriptor_, events};
    if (poll(&entry, 1, static_cast<int>(millis)) > 0) return OkStatus();
  }
}

bool SocketStream::IsReadable() const {
  pollfd entry{descriptor_, POLLIN};
  return poll(&entry, 1, 0) > 0;
}

StatusOr<size_t> SocketStream::Receive(char* buffer, size_t capacity) {
  // Waiting first also holds a peer that never pauses to the deadline.
  while (true) {
    GN_RETURN_IF_ERROR(Await(POLLIN));
    if (const ssize_t count = recv(descriptor_, buffer, capacity, 0); count >= 0) {
      CountProgress(count);
      return count;
    }
    if (errno != EAGAIN && errno != EINTR) return SocketError(errno);
  }
}

Status SocketStream::Send(absl::string_view head, absl::string_view body) {
  while (!head.empty() || !body.empty()) {
    iovec parts[] = {{const_cast<char*>(head.data()), head.size()},
                     {const_cast<char*>(body.data()), body.size()}};
    const msghdr message{.msg_iov = parts, .msg_iovlen = std::size(parts)};
    const ssize_t count = sendmsg(descriptor_, &message, MSG_NOSIGNAL);
    if (count < 0) {
      if (errno != EAGAIN && errno != EINTR) return SocketError(errno);
      GN_RETURN_IF_ERROR(Await(POLLOUT));
      continue;
    }
    CountProgress(count);
    const size_t of_head = std::min<size_t>(count, head.size());
    head.remove_prefix(of_head);
    body.remove_prefix(count - of_head);
  }
  return OkStatus();
}

// OpenSSL reads and writes through Receive and Send, so its calls block within the same limits.
const BIO_METHOD* SocketStream::TlsTransport() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "SocketStream");
    BIO_meth_set_read(made, [](BIO* bio, char* buffer, int capacity) {
      auto& stream = *static_cast<SocketStream*>(BIO_get_data(bio));
      const StatusOr<size_t> count = stream.Receive(buffer, capacity);
      stream.transport_error_ = count.status();
      if (count.ok() && *count == 0) BIO_set_flags(bio, BIO_FLAGS_IN_EOF);
      return count.ok() ? static_cast<int>(*count) : -1;
    });
    BIO_meth_set_write(made, [](BIO* bio, const char* bytes, int count) {
      auto& stream = *static_cast<SocketStream*>(BIO_get_data(bio));
      stream.transport_error_ = stream.Send({bytes, static_cast<size_t>(count)}, {});
      return stream.transport_error_.ok() ? count : -1;
    });
    BIO_meth_set_ctrl(made, [](BIO* bio, int command, long /*number*/, void* /*data*/) -> long {
      if (command == BIO_CTRL_EOF) return BIO_test_flags(bio, BIO_FLAGS_IN_EOF) != 0;
      return command == BIO_CTRL_FLUSH;
    });
    return made;
  }();
  return method;
}

Status SocketStream::OpenTls(const TlsContext& context) {
  tls_ = SSL_new(context.get());
  BIO* transport = tls_ ? BIO_new(TlsTransport()) : nullptr;
  if (!transport) return TlsError();
  BIO_set_data(transport, this);
  BIO_set_init(transport, 1);
  SSL_set_bio(tls_, transport, transport);
  return OkStatus();
}

Status SocketStream::TlsError() {
  std::string reason = TakeOpenSslReason();
  if (!transport_error_.ok()) return transport_error_;
  if (tls_ && SSL_get_verify_result(tls_) != X509_V_OK)
    reason += Str(" (", X509_verify_cert_error_string(SSL_get_verify_result(tls_)), ")");
  return Unavailable("TLS: ", reason);
}

Status SocketStream::AcceptTls(const TlsContext& context) {
  GN_RETURN_IF_ERROR(OpenTls(context));
  return SSL_accept(tls_) == 1 ? OkStatus() : TlsError();
}

Status SocketStream::ConnectTls(const TlsContext& context, const std::string& host) {
  GN_RETURN_IF_ERROR(OpenTls(context));
  const bool is_numeric = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls_), host.c_str()) == 1;
  const bool is_named = is_numeric || (SSL_set1_host(tls_, host.c_str()) == 1 &&
                                       SSL_set_tlsext_host_name(tls_, host.c_str()) == 1);
  return is_named && SSL_connect(tls_) == 1 ? OkStatus() : TlsError();
}

StatusOr<size_t> SocketStream::Read(char* buffer, size_t capacity) {
  if (!tls_) return Receive(buffer, capacity);
  size_t count = 0;
  if (SSL_read_ex(tls_, buffer, capacity, &count) == 1) return count;
  if (SSL_get_shutdown(tls_) & SSL_RECEIVED_SHUTDOWN && ERR_peek_error() == 0) return 0;
  return TlsError();
}

Status SocketStream::Write(absl::string_view head, absl::string_view body) {
  if (!tls_) return Send(head, body);
  // A short message goes as one record.
  const std::string start = Str(head, body.substr(0, kTlsRecordBytes));
  for (const absl::string_view part :
       {absl::string_view(start), absl::ClippedSubstr(body, kTlsRecordBytes)}) {
    size_t count = 0;
    if (!part.empty() && SSL_write_ex(tls_, part.data(), part.size(), &count) != 1)
      return TlsError();
  }
  return OkStatus();
}

void SocketStream::Linger() {
  if (tls_ && SSL_is_init_finished(tls_)) SSL_shutdown(tls_);
  shutdown(descriptor_, SHUT_WR);
  char discarded[64 << 10];
  while (Receive(discarded, sizeof(discarded)).value_or(0) > 0) {
  }
}

}  // namespace grapnel
