#include "workflows/render/requests.h"

#include "absl/strings/str_format.h"

namespace grapnel::workflows {
namespace {

std::string CountInWords(int64_t used, int64_t total) {
  if (total == 1) return "the one request";
  return used == total ? Str("all ", total, " requests") : Str(used, " of ", total, " requests");
}

Json OrNull(std::optional<double> number) { return number ? Json(*number) : Json(); }

Json ToJson(const RequestTime& time) {
  return {{"name", time.name}, {"index", time.index}, {"time_us", time.micros}};
}

Json ToJson(const WorstRequest& worst) {
  return worst.name.empty() ? Json() : Json{{"name", worst.name}, {"index", worst.index}};
}

std::string ErrorText(double error) { return absl::StrFormat("%.3g", error); }

}  // namespace

std::string RequestsInWords(const RequestUse& use) {
  if (use.total == 1) return CountInWords(1, 1);
  return Str(CountInWords(use.used, use.total), ", of ",
             use.shapes == 1 ? "one shape" : Str(use.shapes, " shapes"));
}

Json ToJson(const RequestUse& use) {
  return {{"total", use.total}, {"used", use.used}, {"shapes", use.shapes}};
}

void AddRequestTimes(const RequestTimes& times, Answer& answer) {
  Json& json = answer.json["requests"] = ToJson(times.use);
  json["mean_time_us"] = times.mean_micros;
  json["median_request"] = ToJson(times.median);
  json["slowest_request"] = ToJson(times.slowest);
  if (times.use.total == 1) return;
  answer.text += Lines("Requests     ", RequestsInWords(times.use), ", in turn: a mean of ",
                       FormatMicros(times.mean_micros), "\nSlowest      ",
                       FormatMicros(times.slowest.micros), " for ", times.slowest.name,
                       "\nBy node      for the median one, ", times.median.name, "\n");
}

void AddAccuracy(const Accuracy& accuracy, const std::string& subject, Answer& answer) {
  if (accuracy.outputs.empty()) return;
  const WorstRequest worst = accuracy.worst();
  Json& json = answer.json["accuracy"] = {{"requests", accuracy.compared},
                                          {"total_requests", accuracy.total},
                                          {"relative_error", worst.relative_error},
                                          {"cosine", OrNull(accuracy.least_cosine())},
                                          {"top1_agreement", OrNull(accuracy.top1_agreement())},
                                          {"worst_request", ToJson(worst)}};
  Table table({"output", ">mean error", ">largest error", ">least cosine", ">top-1 agreement"});
  for (const OutputAccuracy& output : accuracy.outputs) {
    const std::optional<double>& cosine = output.least_cosine;
    const std::optional<double> top1 = output.top1_agreement();
    json["outputs"].push_back({{"name", output.name},
                               {"relative_error", output.worst.relative_error},
                               {"mean_relative_error", output.mean_relative_error()},
                               {"cosine", OrNull(cosine)},
                               {"mean_cosine", cosine ? Json(output.mean_cosine()) : Json()},
                               {"top1_agreement", OrNull(top1)},
                               {"worst_request", ToJson(output.worst)}});
    // A share alone would round one miss in thousands up to all.
    table.Add({output.name, ErrorText(output.mean_relative_error()),
               ErrorText(output.worst.relative_error),
               cosine ? absl::StrFormat("%.7f", *cosine) : "",
               top1 ? Str(output.agreeing_rows, " of ", output.rows) : ""});
  }
  answer.text += Lines("\nAccuracy of ", subject, ", as relative error, over ",
                       CountInWords(accuracy.compared, accuracy.total), ":", table.ToLines());
  if (worst.relative_error > 0) answer.text += Lines("The worst request is ", worst.name, ".\n");
}

}  // namespace grapnel::workflows
