// HTTP calls that never block, so that one thread can keep many connections busy.
#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <memory>
#include <optional>
#include <string>

#include "session/rest/http_client.h"
#include "session/rest/http_reader.h"

namespace grapnel {

// Where JSON is posted, without TLS.
struct PostEndpoint {
  // Chooses the first of the host's addresses that takes a connection. `path` is the whole path.
  static StatusOr<PostEndpoint> Find(const Address& address, const std::string& path,
                                     const Cancellation& cancellation);

  sockaddr_storage address = {};
  socklen_t address_size = 0;
  std::string host;
  std::string head;  // Of each request, up to the number of its Content-Length.
};

// One connection that is kept alive, and opened when it is needed. For one thread at a time.
class PolledPost {
 public:
  explicit PolledPost(PostEndpoint endpoint) : endpoint_(std::move(endpoint)) {}
  PolledPost(const PolledPost&) = delete;
  PolledPost& operator=(const PolledPost&) = delete;
  ~PolledPost() { Close(); }

  // These two give the call's outcome, as StatusOfResponse does, once it has one. Until then, wait
  // for `awaited()` and continue. `json` must outlast the call. One that has not ended is dropped.
  std::optional<Status> Begin(absl::string_view json);
  std::optional<Status> Continue();
  pollfd awaited() const;

 private:
  Status Open();
  void Close();
  Status Write();
  // Gives nothing while the response is not whole.
  StatusOr<std::optional<HttpResponse>> Read();
  StatusOr<size_t> TakeReceived(char* to, size_t capacity);
  Status Fail(const Status& error);

  const PostEndpoint endpoint_;
  int socket_ = -1;
  std::unique_ptr<HttpReader> reader_;
  bool is_calling_ = false;
  std::string head_;
  absl::string_view unsent_[2];  // Of the head, and of the body.
  std::string received_;         // And not yet given to the reader.
  bool has_peer_closed_ = false;
  bool is_starved_ = false;  // The reader asked for more than has been received.
  std::optional<HttpHead> response_head_;
};

}  // namespace grapnel
