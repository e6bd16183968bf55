#include "session/prediction/polled_http.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <system_error>

#include "absl/strings/match.h"
#include "base/memory_charge.h"
#include "formats/messages.h"
#include "session/rest/rest_requests.h"
#include "session/rest/socket_stream.h"

namespace grapnel {
namespace {

Status LastSocketError() { return Unavailable(std::system_category().message(errno)); }

bool MustWait() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

StatusOr<PostEndpoint> PostEndpoint::Find(const Address& address, const std::string& path,
                                          const Cancellation& cancellation) {
  GN_ASSIGN_OR_RETURN(const auto stream, SocketStream::Connect(address, cancellation));
  PostEndpoint endpoint{.address_size = sizeof(sockaddr_storage), .host = address.ToString()};
  if (getpeername(stream->descriptor(), reinterpret_cast<sockaddr*>(&endpoint.address),
                  &endpoint.address_size) != 0) {
    return LastSocketError();
  }
  endpoint.head = Str("POST ", path, " HTTP/1.1\r\nHost: ", endpoint.host,
                      "\r\nContent-Type: application/json\r\nContent-Length: ");
  return endpoint;
}

Status PolledPost::Open() {
  socket_ = socket(endpoint_.address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (socket_ < 0) return LastSocketError();
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  // Until it is connected, a write has to wait, and then it gives any error.
  if (connect(socket_, reinterpret_cast<const sockaddr*>(&endpoint_.address),
              endpoint_.address_size) != 0 &&
      errno != EINPROGRESS) {
    return LastSocketError();
  }
  reader_ = HttpReader::Create(HttpReader::Expects::kResponses,
                               std::bind_front(&PolledPost::TakeReceived, this));
  return OkStatus();
}

void PolledPost::Close() {
  if (socket_ >= 0) close(std::exchange(socket_, -1));
  received_.clear();
  has_peer_closed_ = false;
}

Status PolledPost::Fail(const Status& error) {
  Close();
  return Unavailable(endpoint_.host, ": ", error.message());
}

pollfd PolledPost::awaited() const {
  // A server that refuses a request may answer before it has read all of it.
  const bool is_sent = unsent_[0].empty() && unsent_[1].empty();
  return {socket_, static_cast<int16_t>(is_sent ? POLLIN : POLLIN | POLLOUT), 0};
}

std::optional<Status> PolledPost::Begin(absl::string_view json) {
  if (std::exchange(is_calling_, true)) Close();
  head_.assign(endpoint_.head).append(std::to_string(json.size())).append("\r\n\r\n");
  unsent_[0] = head_;
  unsent_[1] = json;
  response_head_.reset();
  Status status = socket_ < 0 ? Open() : OkStatus();
  if (status.ok()) status = Write();
  if (status.ok()) return std::nullopt;
  return Fail(status);
}

Status PolledPost::Write() {
  auto& [head, body] = unsent_;
  if (head.empty() && body.empty()) return OkStatus();
  iovec parts[] = {{const_cast<char*>(head.data()), head.size()},
                   {const_cast<char*>(body.data()), body.size()}};
  const msghdr message{.msg_iov = parts, .msg_iovlen = std::size(parts)};
  const ssize_t count = sendmsg(socket_, &message, MSG_NOSIGNAL);
  if (count < 0) return MustWait() ? OkStatus() : LastSocketError();
  const size_t of_head = std::min<size_t>(count, head.size());
  head.remove_prefix(of_head);
  body.remove_prefix(count - of_head);
  return OkStatus();
}

StatusOr<size_t> PolledPost::TakeReceived(char* to, size_t capacity) {
  is_starved_ = received_.empty() && !has_peer_closed_;
  if (is_starved_) return Unavailable("the response is cut off");
  const size_t count = received_.copy(to, capacity);
  received_.erase(0, count);
  return count;
}

StatusOr<std::optional<HttpResponse>> PolledPost::Read() {
  char buffer[1 << 16];
  const ssize_t count = recv(socket_, buffer, sizeof(buffer), 0);
  if (count < 0 && MustWait()) return std::nullopt;
  if (count < 0) return LastSocketError();
  has_peer_closed_ = count == 0;
  received_.append(buffer, count);
  // A reader can go on with a body that it has begun, but takes a head only as a whole.
  if (!response_head_) {
    if (!has_peer_closed_ && received_.size() <= HttpReader::kMaxHeadBytes &&
        !absl::StrContains(received_, "\r\n\r\n")) {
      return std::nullopt;
    }
    GN_ASSIGN_OR_RETURN(response_head_, reader_->ReadHead());
    GN_REQUIRE(response_head_->status >= 200, "an interim response that was not asked for");
  }
  is_starved_ = false;
  MemoryCharge charge;
  StatusOr<std::string> body = reader_->ReadBody(kMaxMessageBytes, charge);
  if (is_starved_) return std::nullopt;
  GN_RETURN_IF_ERROR(body.status());
  return HttpResponse{response_head_->status, *std::move(body)};
}

std::optional<Status> PolledPost::Continue() {
  const StatusOr<std::optional<HttpResponse>> response = Read();
  if (!response.ok()) return Fail(response.status());
  if (!*response) {
    const Status written = Write();
    if (written.ok()) return std::nullopt;
    return Fail(written);
  }
  is_calling_ = false;
  if (!response_head_->keeps_alive || has_peer_closed_ || !unsent_[1].empty()) Close();
  return StatusOfResponse(**response);
}

}  // namespace grapnel
