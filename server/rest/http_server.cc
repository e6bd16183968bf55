#include "server/rest/http_server.h"

#include <new>

#include "absl/cleanup/cleanup.h"
#include "base/printable.h"
#include "server/rest/content_encoding.h"
#include "session/rest/http_reader.h"
#include "session/rest/json_scalars.h"

namespace grapnel {
namespace {

constexpr size_t kMaxErrorBytes = 4000;
constexpr double kLingerSeconds = 5;

}  // namespace

HttpResponse ErrorResponse(const Status& error) {
  const std::string message = Printable(error.message().substr(0, kMaxErrorBytes));
  return {HttpStatusOf(error.code()), Str(R"({"error":)", JsonString(message), "}\n")};
}

// One request and its answer.
class HttpServer::Exchange final : public HttpRequest {
 public:
  Exchange(HttpServer& server, HttpConnection& connection, SocketStream& stream, HttpReader& reader)
      : server_(server),
        options_(server.options_),
        connection_(connection),
        stream_(stream),
        reader_(reader) {
    // Counted first, so that a drain either waits for this request or has made it late.
    ++server_.unanswered_;
    is_late_ = server_.is_draining_;
    if (is_late_) --server_.unanswered_;
  }
  ~Exchange() {
    if (!is_late_) --server_.unanswered_;
  }

  const HttpHead& head() const override { return head_; }
  const HttpConnection& connection() const override { return connection_; }
  bool is_late() const override { return is_late_; }

  StatusOr<std::string> ReadBody() override {
    connection_.BeginWaiting();
    const absl::Cleanup work = [&] { connection_.BeginWorking(); };
    StatusOr<std::string> body = ReadAndDecodeBody();
    if (absl::IsUnimplemented(body.status())) failure_status_ = 415;
    if (absl::IsDeadlineExceeded(body.status())) failure_status_ = 408;
    if (absl::IsUnavailable(body.status())) return Cancelled(body.status().message());
    if (!absl::IsOutOfRange(body.status())) return body;
    failure_status_ = 413;
    return ResourceExhausted(body.status().message(), " (`max_message_bytes`)");
  }

  // Gives whether the connection can carry another request.
  bool Run() {
    HttpResponse response = Respond();
    if (failure_status_ != 0) response.status = failure_status_;
    const bool keeps_alive = head_.keeps_alive && !is_body_pending_ && !connection_.is_spare() &&
                             !server_.is_draining_ && connection_.cancellation().Check().ok();
    // The answer exists already, so it is sent even where it passes the limit.
    charge_.Set(std::ssize(response.body)).IgnoreError();
    connection_.BeginWaiting();
    stream_.RequireProgress(options_.stall_seconds);
    const std::string head =
        Str("HTTP/1.1 ", response.status, " ", ReasonPhrase(response.status),
            "\r\nContent-Type: ", response.content_type,
            "\r\nX-Content-Type-Options: nosniff\r\nContent-Length: ", response.body.size(),
            "\r\nConnection: ", keeps_alive ? "keep-alive" : "close", "\r\n\r\n");
    if (head_.method == "HEAD") response.body.clear();
    return stream_.Write(head, response.body).ok() && keeps_alive;
  }

 private:
  HttpResponse Respond() {
    connection_.BeginWaiting();
    stream_.SetDeadline(options_.stall_seconds);
    StatusOr<HttpHead> head = reader_.ReadHead();
    if (absl::IsOutOfRange(head.status())) failure_status_ = 431;
    if (absl::IsDeadlineExceeded(head.status())) failure_status_ = 408;
    if (!head.ok()) return ErrorResponse(head.status());
    head_ = *std::move(head);
    is_body_pending_ = head_.content_length != 0;
    connection_.BeginWorking();
    return server_.handler_(*this);
  }

  StatusOr<std::string> ReadAndDecodeBody() {
    const int64_t max_bytes = options_.limits.max_message_bytes;
    GN_RETURN_IF_ERROR(CheckContentEncoding(head_.content_encoding));
    stream_.RequireProgress(options_.stall_seconds);
    if (head_.expects_continue && head_.content_length <= max_bytes)
      GN_RETURN_IF_ERROR(stream_.Write("HTTP/1.1 100 Continue\r\n\r\n"));
    GN_ASSIGN_OR_RETURN(std::string body, reader_.ReadBody(max_bytes, charge_));
    is_body_pending_ = false;
    return DecodeContent(head_.content_encoding, std::move(body), max_bytes, charge_);
  }

  HttpServer& server_;
  const RestOptions& options_;
  HttpConnection& connection_;
  SocketStream& stream_;
  HttpReader& reader_;
  HttpHead head_;
  bool is_late_;
  bool is_body_pending_ = false;
  int failure_status_ = 0;  // Where HTTP has a better word than an error's code gives.
  MemoryCharge charge_;
};

HttpServer::HttpServer(const RestOptions& options, Handler handler)
    : options_(options),
      handler_(std::move(handler)),
      connections_(options.limits.max_connections,
                   [this](HttpConnection& connection) { Serve(connection); }) {}

StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const RestOptions& options,
                                                        Handler handler) {
  GN_RETURN_IF_ERROR(CheckLimits(options.limits));
  GN_REQUIRE(options.keep_alive_seconds > 0 && options.stall_seconds > 0,
             "the times that a client may idle and stall must be positive");
  std::unique_ptr<HttpServer> server(new HttpServer(options, std::move(handler)));
  if (!options.tls.empty()) {
    GN_ASSIGN_OR_RETURN(server->tls_, ServerTlsContext(options.tls));
  }
  GN_ASSIGN_OR_RETURN(server->listener_, Listener::Bind(options.address));
  // The table has its own way with too many connections.
  GN_RETURN_IF_ERROR(server->listener_->Start(
      std::nullopt, [&table = server->connections_](int descriptor) { table.Adopt(descriptor); }));
  return server;
}

void HttpServer::AwaitAnswers(const Cancellation& deadline) const {
  while (unanswered_ > 0 && deadline.Check().ok())
    std::this_thread::sleep_for(std::chrono::milliseconds(Cancellation::kPollMillis));
}

void HttpServer::Serve(HttpConnection& connection) try {
  SocketStream stream(connection.descriptor());
  stream.SetDeadline(options_.stall_seconds);
  if (!tls_ || stream.AcceptTls(tls_).ok()) {
    const std::unique_ptr<HttpReader> reader =
        HttpReader::Create(HttpReader::Expects::kRequests,
                           [&](char* to, size_t capacity) { return stream.Read(to, capacity); });
    do {
      stream.SetDeadline(options_.keep_alive_seconds);
      if (!reader->AwaitMessage().ok()) return;
    } while (Exchange(*this, connection, stream, *reader).Run());
  }
  stream.SetDeadline(kLingerSeconds);
  stream.Linger();
} catch (const std::bad_alloc&) {
  // Only this connection is lost.
}

}  // namespace grapnel
