#include "server/models/metrics.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "base/printable.h"
#include "server/memory.h"
#include "server/models/served_model.h"

namespace grapnel {
namespace {

constexpr const char* kProtocolNames[] = {"GRPC", "REST"};
constexpr const char* kMethodNames[] = {"Predict",        "Classify",         "Regress",
                                        "MultiInference", "GetModelMetadata", "GetModelStatus"};
// The methods that run the model come first.
constexpr int kInferenceMethods = static_cast<int>(ServingMethod::kGetModelMetadata);

// TensorFlow Serving's buckets, in microseconds: from 10, each 1.8 times the last.
constexpr auto kLatencyBounds = [] {
  std::array<double, 33> bounds{10};
  for (size_t i = 1; i < bounds.size(); ++i) bounds[i] = bounds[i - 1] * 1.8;
  return bounds;
}();

std::string Label(absl::string_view name, absl::string_view value) {
  return Str(name, "=\"", absl::StrReplaceAll(Printable(value), {{"\\", "\\\\"}, {"\"", "\\\""}}),
             "\"");
}

std::string StatusLabel(int code) {
  return Label("status", absl::StatusCodeToString(static_cast<absl::StatusCode>(code)));
}

// TensorFlow Serving spells a REST method as its URL does.
std::string ApiLabel(int protocol, int method) {
  const bool is_rest = protocol == static_cast<int>(ServingProtocol::kRest);
  return Label("API", is_rest ? absl::AsciiStrToLower(kMethodNames[method]) : kMethodNames[method]);
}

}  // namespace

// Every sample gets the model's name as its first label.
class ServingMetrics::Page {
 public:
  explicit Page(const std::string& model) : model_label_(Label("model_name", model)) {}

  void Begin(const char* metric, const char* type, const char* help) {
    metric_ = metric;
    text_ += Str("# HELP ", metric, " ", help, "\n# TYPE ", metric, " ", type, "\n");
  }
  void Add(std::initializer_list<std::string> labels, int64_t value, const char* suffix = "") {
    text_ += Str(metric_, suffix, "{", model_label_);
    for (const std::string& label : labels) text_ += "," + label;
    text_ += Str("} ", value, "\n");
  }
  void AddSingle(const char* metric, const char* type, const char* help, int64_t value) {
    Begin(metric, type, help);
    Add({}, value);
  }
  std::string Take() { return std::move(text_); }

 private:
  const std::string model_label_;
  const char* metric_ = "";
  std::string text_;
};

void ServingMetrics::Record(ServingProtocol protocol, ServingMethod method, const Status& status,
                            int64_t latency_nanos) {
  static_assert(kLatencyBounds.size() + 1 == kLatencyBuckets);
  static_assert(std::size(kMethodNames) == kMethods && std::size(kProtocolNames) == kProtocols);
  Series& series = series_[static_cast<int>(protocol)][static_cast<int>(method)];
  ++series.by_status[static_cast<int>(status.code())];
  if (!status.ok()) return;
  const double micros = static_cast<double>(latency_nanos) / 1e3;
  ++series.by_latency[std::ranges::lower_bound(kLatencyBounds, micros) - kLatencyBounds.begin()];
  series.latency_nanos += latency_nanos;
}

void ServingMetrics::AddRequestCounts(Page& page) const {
  std::array<int64_t, kStatusCodes> inferences{};
  page.Begin("grapnel_requests_total", "counter", "Requests that were answered or refused.");
  for (int protocol = 0; protocol < kProtocols; ++protocol) {
    for (int method = 0; method < kMethods; ++method) {
      for (int code = 0; code < kStatusCodes; ++code) {
        const int64_t count = series_[protocol][method].by_status[code];
        if (count == 0) continue;
        if (method < kInferenceMethods) inferences[code] += count;
        page.Add({Label("protocol", kProtocolNames[protocol]),
                  Label("method", kMethodNames[method]), StatusLabel(code)},
                 count);
      }
    }
  }
  page.Begin(":tensorflow:serving:request_count", "counter", "Requests to run the model.");
  for (int code = 0; code < kStatusCodes; ++code)
    if (code == 0 || inferences[code] > 0) page.Add({StatusLabel(code)}, inferences[code]);
}

void ServingMetrics::AddLatencies(Page& page) const {
  page.Begin(":tensorflow:serving:request_latency", "histogram",
             "Microseconds that successful requests took, waiting included.");
  for (int protocol = 0; protocol < kProtocols; ++protocol) {
    for (int method = 0; method < kInferenceMethods; ++method) {
      const Series& series = series_[protocol][method];
      if (series.by_status[0] == 0) continue;
      const std::string api = ApiLabel(protocol, method);
      const std::string entrypoint = Label("entrypoint", kProtocolNames[protocol]);
      int64_t count = 0;
      for (int bucket = 0; bucket < kLatencyBuckets; ++bucket) {
        count += series.by_latency[bucket];
        const std::string bound =
            bucket < kLatencyBounds.size() ? absl::StrCat(kLatencyBounds[bucket]) : "+Inf";
        page.Add({api, entrypoint, Label("le", bound)}, count, "_bucket");
      }
      page.Add({api, entrypoint}, series.latency_nanos / 1000, "_sum");
      page.Add({api, entrypoint}, count, "_count");
    }
  }
}

void ServingMetrics::AddVersions(Page& page) const {
  proto::ModelSpec spec;
  spec.set_name(model_.name());
  const StatusOr<proto::GetModelStatusResponse> statuses = model_.Statuses(spec);
  page.Begin("grapnel_model_version", "gauge", "1 for each known version, with its state.");
  if (!statuses.ok()) return;
  for (const proto::ModelVersionStatus& version : statuses->model_version_status()) {
    page.Add({Label("version", Str(version.version())),
              Label("state", proto::ModelVersionStatus::State_Name(version.state())),
              StatusLabel(version.status().error_code())},
             1);
  }
}

std::string ServingMetrics::ToPrometheusText() const {
  Page page(model_.name());
  AddRequestCounts(page);
  AddLatencies(page);
  AddVersions(page);
  if (queue_counts_) {
    const RequestQueue::Counts queue = queue_counts_();
    page.AddSingle("grapnel_running_steps", "gauge", "Steps that run now.", queue.running);
    page.AddSingle("grapnel_waiting_requests", "gauge", "Requests in the queue.", queue.waiting);
    page.AddSingle("grapnel_steps_total", "counter", "Steps run; a batch is one.", queue.steps);
    page.AddSingle("grapnel_step_requests_total", "counter", "Requests that those steps answered.",
                   queue.requests);
  }
  page.AddSingle("grapnel_resident_memory_bytes", "gauge",
                 "The process's resident memory, without mapped files.", ResidentBytes());
  page.AddSingle("grapnel_counted_memory_bytes", "gauge",
                 "Tensors and requests, as counted against the memory limit.", MemoryInUse());
  page.AddSingle("grapnel_memory_limit_bytes", "gauge", "The memory limit.", MemoryLimit());
  return page.Take();
}

}  // namespace grapnel
