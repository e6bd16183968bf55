// A TCP connection, with or without TLS, on which every wait has an end.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>

#include "base/cancellation.h"
#include "session/remote/address.h"
#include "session/tls.h"

struct bio_method_st;
struct ssl_ctx_st;
struct ssl_st;

namespace grapnel {

using TlsContext = std::shared_ptr<ssl_ctx_st>;

// With an authority, clients must show a certificate that it signed.
StatusOr<TlsContext> ServerTlsContext(const TlsFiles& files);
// Without an authority, the system's are trusted.
StatusOr<TlsContext> ClientTlsContext(const TlsFiles& files);

// For one thread. A broken connection gives Unavailable, and never SIGPIPE. Another thread may end
// a wait by calling `shutdown` on the descriptor.
class SocketStream {
 public:
  // Borrows a non-blocking socket.
  explicit SocketStream(int descriptor) : descriptor_(descriptor) {}
  SocketStream(const SocketStream&) = delete;
  SocketStream& operator=(const SocketStream&) = delete;
  ~SocketStream();

  // The stream owns this socket, and is left watching `cancellation`.
  static StatusOr<std::unique_ptr<SocketStream>> Connect(const Address& address,
                                                         const Cancellation& cancellation);

  int descriptor() const { return descriptor_; }

  Status AcceptTls(const TlsContext& context);
  // The certificate must be `host`'s.
  Status ConnectTls(const TlsContext& context, const std::string& host);

  // Waits end when `cancellation` fires. It must outlive them.
  void Watch(const Cancellation& cancellation) { cancellation_ = &cancellation; }
  // Waits end, with DeadlineExceeded, this long from now.
  void SetDeadline(double seconds);
  // The same, but each KiB that passes earns a second back. So the peer can neither stall for
  // longer than `seconds` nor trickle.
  void RequireProgress(double seconds);

  // Gives 0 once the peer has closed.
  StatusOr<size_t> Read(char* buffer, size_t capacity);
  Status Write(absl::string_view head, absl::string_view body = {});
  // Whether the peer has sent something or closed. It does not wait.
  bool IsReadable() const;
  // Ends the output, and discards input until the peer closes or the deadline passes. Closing with
  // input unread would reset the connection, and the peer could lose what was sent.
  void Linger();

 private:
  static const bio_method_st* TlsTransport();

  Status Await(int16_t events);
  void CountProgress(size_t bytes);
  StatusOr<size_t> Receive(char* buffer, size_t capacity);
  Status Send(absl::string_view head, absl::string_view body);
  Status OpenTls(const TlsContext& context);
  Status TlsError();

  const int descriptor_;
  bool owns_socket_ = false;
  const Cancellation* cancellation_ = nullptr;
  int64_t deadline_nanos_ = std::numeric_limits<int64_t>::max();
  int64_t stall_nanos_ = 0;  // Unless 0, progress moves the deadline.
  ssl_st* tls_ = nullptr;
  Status transport_error_;  // Why the socket last failed under OpenSSL.
};

}  // namespace grapnel
