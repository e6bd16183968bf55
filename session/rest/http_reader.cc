#include "session/rest/http_reader.h"

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <cstring>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace grapnel {
namespace {

namespace http = boost::beast::http;
using Error = boost::beast::error_code;
using Text = boost::beast::string_view;

constexpr size_t kBufferBytes = 64 << 10;
// A client's word is good for this much; a longer body grows as it arrives.
constexpr int64_t kMaxReservedBytes = 16 << 20;
constexpr int64_t kSpareBytes = 16;  // Lets a parser end the body with zeros, without a copy.

absl::string_view ViewOf(Text text) { return {text.data(), text.size()}; }

template <bool kIsRequest>
class MessageParser final : public http::basic_parser<kIsRequest> {
 public:
  MessageParser() {
    this->header_limit(HttpReader::kMaxHeadBytes);
    this->body_limit(UINT64_MAX);  // ReadBody has its own.
  }

  HttpHead head;
  std::string body;
  bool is_version_1_0 = false;
  std::string transfer_encoding;

 private:
  void on_request_impl(http::verb /*verb*/, Text method, Text target, int version,
                       Error& /*error*/) override {
    head.method = std::string(ViewOf(method));
    head.target = std::string(ViewOf(target));
    is_version_1_0 = version == 10;
  }
  void on_response_impl(int status, Text /*reason*/, int /*version*/, Error& /*error*/) override {
    head.status = status;
  }
  void on_field_impl(http::field field, Text /*name*/, Text value, Error& /*error*/) override {
    const auto add_to = [&](std::string& list) {
      list += Str(list.empty() ? "" : ", ", absl::AsciiStrToLower(ViewOf(value)));
    };
    if (field == http::field::content_encoding) add_to(head.content_encoding);
    if (field == http::field::transfer_encoding) add_to(transfer_encoding);
    if (field == http::field::expect && !is_version_1_0)
      head.expects_continue = absl::EqualsIgnoreCase(ViewOf(value), "100-continue");
  }
  size_t on_body_impl(Text bytes, Error& /*error*/) override {
    body.append(bytes.data(), bytes.size());
    return bytes.size();
  }
  size_t on_chunk_body_impl(uint64_t /*left*/, Text bytes, Error& error) override {
    return on_body_impl(bytes, error);
  }
  void on_header_impl(Error& /*error*/) override {}
  void on_body_init_impl(const boost::optional<uint64_t>& /*length*/, Error& /*error*/) override {}
  void on_chunk_header_impl(uint64_t /*size*/, Text /*extensions*/, Error& /*error*/) override {}
  void on_finish_impl(Error& /*error*/) override {}
};

template <bool kIsRequest>
class BeastReader final : public HttpReader {
 public:
  explicit BeastReader(Source source) : source_(std::move(source)) {}

  Status AwaitMessage() override {
    // Some clients send a line break after a body.
    for (size_t skipped = 0; skipped < kMaxHeadBytes; ++skipped, ++begin_) {
      if (begin_ == end_) {
        GN_ASSIGN_OR_RETURN(const size_t count, Fill());
        if (count == 0) return Unavailable("the connection was closed");
      }
      if (buffer_[begin_] != '\r' && buffer_[begin_] != '\n') break;
    }
    return OkStatus();
  }

  StatusOr<HttpHead> ReadHead() override {
    GN_RETURN_IF_ERROR(AwaitMessage());
    MessageParser<kIsRequest>& parser = parser_.emplace();
    // The parser's own limit starts again with each piece that it is given.
    for (parsed_bytes_ = 0; !parser.is_header_done();) {
      GN_RETURN_IF_ERROR(Advance());
      if (parsed_bytes_ > kMaxHeadBytes) return HeadTooLong();
    }
    // Otherwise the parser would take the body for the next message.
    GN_REQUIRE(parser.transfer_encoding.empty() || parser.transfer_encoding == "chunked",
               "the only Transfer-Encoding is 'chunked', not '", parser.transfer_encoding, "'");
    HttpHead head = std::move(parser.head);
    head.keeps_alive = parser.keep_alive();
    if (!parser.is_done()) {
      const boost::optional<uint64_t> length = parser.content_length();
      head.content_length = length ? std::min<uint64_t>(*length, INT64_MAX) : -1;
    }
    content_length_ = head.content_length;
    return head;
  }

  StatusOr<std::string> ReadBody(int64_t max_bytes, MemoryCharge& charge) override {
    std::string& body = parser_->body;
    if (content_length_ > 0)
      body.reserve(std::min(content_length_, kMaxReservedBytes) + kSpareBytes);
    while (true) {
      if (std::max<int64_t>(content_length_, std::ssize(body)) > max_bytes)
        return OutOfRange("the body is over the limit of ", max_bytes, " bytes");
      GN_RETURN_IF_ERROR(charge.Set(std::ssize(body)));
      if (parser_->is_done()) return std::move(body);
      GN_RETURN_IF_ERROR(Advance());
    }
  }

 private:
  static Status HeadTooLong() {
    return OutOfRange("the HTTP header is over the limit of ", kMaxHeadBytes, " bytes");
  }

  StatusOr<size_t> Fill() {
    std::memmove(buffer_.get(), buffer_.get() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    GN_REQUIRE(end_ < kBufferBytes, "malformed HTTP: a chunk's header or trailer is too long");
    GN_ASSIGN_OR_RETURN(const size_t count, source_(buffer_.get() + end_, kBufferBytes - end_));
    end_ += count;
    return count;
  }

  // Parses what has arrived, or else waits for more.
  Status Advance() {
    Error error = http::error::need_more;
    if (begin_ < end_) {
      const size_t used =
          parser_->put(boost::asio::const_buffer(buffer_.get() + begin_, end_ - begin_), error);
      begin_ += used;
      parsed_bytes_ += used;
    }
    if (error == http::error::header_limit) return HeadTooLong();
    if (error != http::error::need_more)
      return error ? InvalidArgument("malformed HTTP: ", error.message()) : OkStatus();
    GN_ASSIGN_OR_RETURN(const size_t count, Fill());
    if (count > 0) return OkStatus();
    parser_->put_eof(error);
    return error ? Unavailable("the connection was closed in the middle of a message") : OkStatus();
  }

  const Source source_;
  const std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(kBufferBytes);
  size_t begin_ = 0;  // What lies between these is not parsed yet.
  size_t end_ = 0;
  size_t parsed_bytes_ = 0;
  int64_t content_length_ = 0;
  std::optional<MessageParser<kIsRequest>> parser_;
};

}  // namespace

std::unique_ptr<HttpReader> HttpReader::Create(Expects expects, Source source) {
  if (expects == Expects::kRequests) return std::make_unique<BeastReader<true>>(std::move(source));
  return std::make_unique<BeastReader<false>>(std::move(source));
}

}  // namespace grapnel
