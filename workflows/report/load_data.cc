#include "workflows/report/load_data.h"

namespace grapnel {

Json LoadData(const LoadResult& result, const Wording& wording) {
  Json json = Json::object();
  if (result.load.rate > 0) {
    json["rate"] = result.load.rate;
  } else {
    json["clients"] = result.load.clients;
  }
  json["requests_per_second"] = result.requests_per_second;
  const Latencies& latency = result.latency;
  json["latency_us"] = {{"p50", latency.p50},
                        {"p90", latency.p90},
                        {"p99", latency.p99},
                        {"mean", latency.mean},
                        {"max", latency.max}};
  json["requests"] = result.answered;
  json["seconds"] = result.seconds;
  json["errors"] = result.errors();
  json["errors_by_kind"] = Json::object();
  for (const auto& [code, kind] : result.failures) {
    json["errors_by_kind"][absl::StatusCodeToString(code)] = {
        {"count", kind.count}, {"example", wording.Prose(kind.example)}};
  }
  json["unfinished"] = result.unfinished;
  json["overloaded"] = result.is_overloaded;
  json["caveats"] = wording.Prose(result.Caveats());
  return json;
}

Lines LoadRemarks(const LoadResult& result, const std::string& label, const Wording& wording) {
  Lines text;
  for (const auto& [code, kind] : result.failures) {
    text += Lines(label, kind.count, " failed with ", absl::StatusCodeToString(code),
                  ", as in: ", wording.Prose(kind.example), "\n");
  }
  for (const std::string& caveat : result.Caveats())
    text += Lines(label, wording.Prose(caveat), "\n");
  return text;
}

}  // namespace grapnel
