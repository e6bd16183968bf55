#include "session/rest/http_message.h"

#include <boost/beast/http/status.hpp>

namespace grapnel {
namespace {

using enum absl::StatusCode;

// The first row that matches counts.
constexpr std::pair<absl::StatusCode, int> kHttpStatuses[] = {
    {kOk, 200},
    {kInvalidArgument, 400},
    {kFailedPrecondition, 400},
    {kOutOfRange, 400},
    {kUnauthenticated, 401},
    {kPermissionDenied, 403},
    {kNotFound, 404},
    {kAborted, 409},
    {kAlreadyExists, 409},
    {kResourceExhausted, 429},
    {kResourceExhausted, 413},
    {kCancelled, 499},
    {kInternal, 500},
    {kUnimplemented, 501},
    {kUnavailable, 503},
    {kUnavailable, 502},
    {kDeadlineExceeded, 504},
    {kDeadlineExceeded, 408},
};

}  // namespace

int HttpStatusOf(absl::StatusCode code) {
  for (const auto& [known, http_status] : kHttpStatuses)
    if (known == code) return http_status;
  return 500;
}

absl::StatusCode StatusCodeOf(int http_status) {
  for (const auto& [code, known] : kHttpStatuses)
    if (known == http_status) return code;
  return kUnknown;
}

absl::string_view ReasonPhrase(int http_status) {
  namespace http = boost::beast::http;
  if (http_status == HttpStatusOf(kCancelled)) return "Client Closed Request";
  const auto phrase = http::obsolete_reason(http::int_to_status(http_status));
  return {phrase.data(), phrase.size()};
}

}  // namespace grapnel
