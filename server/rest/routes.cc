#include "server/rest/routes.h"

#include <re2/re2.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "session/rest/json_document.h"

namespace grapnel {
namespace {

constexpr std::pair<const char*, Route::Kind> kServerPaths[] = {
    {"/health/live", Route::Kind::kLive},
    {"/health/ready", Route::Kind::kReady},
    {"/monitoring/prometheus/metrics", Route::Kind::kMetrics},
};

struct ModelAction {
  const char* suffix;
  absl::string_view http_method;
  ServingMethod method;
};

constexpr ModelAction kModelActions[] = {
    {":predict", "POST", ServingMethod::kPredict},
    {":classify", "POST", ServingMethod::kClassify},
    {":regress", "POST", ServingMethod::kRegress},
    {"/metadata", "GET", ServingMethod::kGetModelMetadata},
    {"", "GET", ServingMethod::kGetModelStatus},
};

// Leaves out the query, and the scheme and host that a proxy may send.
absl::string_view PathOf(absl::string_view target) {
  target = target.substr(0, target.find('?'));
  const size_t host = absl::StartsWith(target, "/") ? target.npos : target.find("://");
  return host == target.npos ? target : absl::ClippedSubstr(target, target.find('/', host + 3));
}

std::string PercentDecoded(absl::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const bool is_escape = text.size() >= 3 && text[0] == '%' && absl::ascii_isxdigit(text[1]) &&
                           absl::ascii_isxdigit(text[2]);
    decoded += is_escape ? absl::HexStringToBytes(text.substr(1, 2))[0] : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

StatusOr<Route> ParseModelRoute(absl::string_view http_method, absl::string_view path) {
  static const RE2& pattern = *new RE2(
      R"((?i)/v1/models/([^/:]+)(?:/versions/([0-9]+)|/labels/([^/:]+))?([/:].*|))", RE2::Latin1);
  std::string name;
  std::string version;
  std::string label;
  std::string suffix;
  const bool is_matched =
      RE2::FullMatch({path.data(), path.size()}, pattern, &name, &version, &label, &suffix);
  const ModelAction* action = std::ranges::find_if(kModelActions, [&](const ModelAction& known) {
    return absl::EqualsIgnoreCase(suffix, known.suffix);
  });
  GN_REQUIRE(is_matched && action != std::end(kModelActions), QuotedStart(path),
             " is not /v1/models/NAME[/versions/N|/labels/L], alone or followed by /metadata, "
             ":predict, :classify or :regress");
  GN_REQUIRE(http_method == action->http_method, QuotedStart(path), " takes ", action->http_method,
             ", not ", QuotedStart(http_method));
  Route route{.method = action->method};
  route.spec.set_name(PercentDecoded(name));
  if (!label.empty()) route.spec.set_version_label(PercentDecoded(label));
  if (!version.empty()) {
    int64_t number = 0;
    GN_REQUIRE(absl::SimpleAtoi(version, &number), "the version ", QuotedStart(version),
               " is too large");
    route.spec.mutable_version()->set_value(number);
  }
  return route;
}

}  // namespace

StatusOr<Route> ParseRoute(absl::string_view http_method, absl::string_view target) {
  if (http_method == "HEAD") http_method = "GET";
  const absl::string_view path = PathOf(target);
  if (absl::StartsWithIgnoreCase(path, "/v1/")) return ParseModelRoute(http_method, path);
  for (const auto& [known, kind] : kServerPaths) {
    if (path != known) continue;
    GN_REQUIRE(http_method == "GET", path, " takes GET, not ", QuotedStart(http_method));
    return Route{kind};
  }
  return NotFound("nothing is served at ", QuotedStart(path), "; a model is at /v1/models/NAME");
}

}  // namespace grapnel
