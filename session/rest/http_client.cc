#include "session/rest/http_client.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "formats/messages.h"
#include "session/rest/http_reader.h"
#include "session/rest/socket_stream.h"

namespace grapnel {
namespace {

bool IsVisible(absl::string_view text) { return std::ranges::all_of(text, absl::ascii_isgraph); }

class KeepAliveClient final : public HttpClient {
 public:
  KeepAliveClient(Address address, TlsContext tls)
      : address_(std::move(address)), host_(address_.ToString()), tls_(std::move(tls)) {}

  StatusOr<HttpResponse> Get(absl::string_view path, const Cancellation& cancellation) override {
    return Request("GET", path, "", "", cancellation);
  }

  StatusOr<HttpResponse> Post(absl::string_view path, absl::string_view json,
                              const Cancellation& cancellation) override {
    return Request("POST", path,
                   Str("Content-Type: application/json\r\nContent-Length: ", json.size(), "\r\n"),
                   json, cancellation);
  }

 private:
  StatusOr<HttpResponse> Request(const char* method, absl::string_view path,
                                 absl::string_view fields, absl::string_view body,
                                 const Cancellation& cancellation) {
    GN_REQUIRE(absl::StartsWith(path, "/") && IsVisible(path), "'", path, "' is not a URL's path");
    const std::string head =
        Str(method, " ", path, " HTTP/1.1\r\nHost: ", host_, "\r\n", fields, "\r\n");
    StatusOr<HttpResponse> response = Exchange(head, body, cancellation);
    if (response.ok()) return response;
    stream_.reset();
    GN_RETURN_IF_ERROR(cancellation.Check());
    return Unavailable(host_, ": ", response.status().message());
  }

  Status Connect(const Cancellation& cancellation) {
    GN_ASSIGN_OR_RETURN(stream_, SocketStream::Connect(address_, cancellation));
    reader_ = HttpReader::Create(
        HttpReader::Expects::kResponses,
        [this](char* to, size_t capacity) { return stream_->Read(to, capacity); });
    return tls_ ? stream_->ConnectTls(tls_, address_.host) : OkStatus();
  }

  StatusOr<HttpResponse> Exchange(absl::string_view request_head, absl::string_view request_body,
                                  const Cancellation& cancellation) {
    // A server may have closed a connection that was idle.
    if (!stream_ || stream_->IsReadable()) GN_RETURN_IF_ERROR(Connect(cancellation));
    stream_->Watch(cancellation);
    // A server that refuses a request may answer and close before it has read all of it.
    const bool is_sent = stream_->Write(request_head, request_body).ok();
    HttpHead head;
    while (head.status < 200) {
      GN_ASSIGN_OR_RETURN(head, reader_->ReadHead());
    }
    HttpResponse response{.status = head.status};
    MemoryCharge charge;
    GN_ASSIGN_OR_RETURN(response.body, reader_->ReadBody(kMaxMessageBytes, charge));
    if (!is_sent || !head.keeps_alive) stream_.reset();
    return response;
  }

  const Address address_;
  const std::string host_;
  const TlsContext tls_;
  std::unique_ptr<SocketStream> stream_;
  std::unique_ptr<HttpReader> reader_;
};

}  // namespace

StatusOr<HttpUrl> HttpUrl::Parse(absl::string_view text) {
  HttpUrl url;
  absl::string_view rest = text;
  url.uses_tls = absl::ConsumePrefix(&rest, "https://");
  GN_REQUIRE((url.uses_tls || absl::ConsumePrefix(&rest, "http://")) && IsVisible(rest) &&
                 rest.find_first_of("?#") == rest.npos,
             "a URL is http://HOST:PORT or https://HOST:PORT, with or without a path, not '", text,
             "'");
  const absl::string_view authority = rest.substr(0, rest.find('/'));
  GN_REQUIRE(!absl::StrContains(authority, '@'), "a URL cannot hold a user or a password");
  GN_REQUIRE(!authority.empty(), "the URL '", text, "' names no host");
  const bool has_port = absl::StrContains(authority, ':') && !absl::EndsWith(authority, "]");
  const char* default_port = url.uses_tls ? ":443" : ":80";
  GN_ASSIGN_OR_RETURN(url.address, Address::Parse(Str(authority, has_port ? "" : default_port)));
  url.path = std::string(absl::StripSuffix(rest.substr(authority.size()), "/"));
  return url;
}

StatusOr<std::unique_ptr<HttpClient>> HttpClient::Create(const HttpUrl& url, const TlsFiles& tls) {
  GN_REQUIRE(url.uses_tls || tls.empty(), "the TLS options need a URL that starts with https://");
  TlsContext context;
  if (url.uses_tls) {
    GN_ASSIGN_OR_RETURN(context, ClientTlsContext(tls));
  }
  return std::make_unique<KeepAliveClient>(url.address, std::move(context));
}

}  // namespace grapnel
