#include "experiments/request_sample.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "base/interrupt.h"
#include "clusters/virtual_cluster.h"
#include "grappler/request_set.h"

namespace grapnel {
namespace {

using Request = RequestSample::Request;

// A model's warm-up requests always fit the first.
constexpr int64_t kMostRequests = 1000;
constexpr int64_t kMostBytes = int64_t{256} << 20;
// Each runs the passes. It is odd, so that one lies in the middle.
constexpr int64_t kMostPredictions = 15;

// The middle of the `part`th of `parts` equal parts of `size` things.
int64_t MiddleOfPart(int64_t part, int64_t parts, int64_t size) {
  return (2 * part + 1) * size / (2 * parts);
}

StatusOr<Request> ReadRequest(const GrapplerItem& item, int64_t index) {
  GN_RETURN_IF_ERROR(CheckInterrupt());
  GN_ASSIGN_OR_RETURN(Feeds feeds, FeedsOfRequest(item, index));
  int64_t bytes = 0;
  for (const Feed& feed : feeds) {
    bytes += feed.value.byte_size();
    if (feed.value.dtype() != DType::kString) continue;
    for (const std::string& text : feed.value.values<std::string>()) bytes += std::ssize(text);
  }
  return Request{index, std::move(feeds), bytes};
}

// Equal for requests that are predicted alike. Beside shapes, flags and lengths decide the work.
std::string WorkKey(const Feeds& feeds) {
  std::string key = ShapesKey(feeds);
  for (const Feed& feed : feeds) {
    const Tensor& value = feed.value;
    if (IsPlain(value.dtype()) && value.rank() <= (IsFloating(value.dtype()) ? 0 : 1))
      key += Str(" ", value.Fingerprint());
  }
  return key;
}

int64_t CountKeys(const std::vector<Request>& requests, std::string (*key_of)(const Feeds&)) {
  std::set<std::string> keys;
  for (const Request& request : requests) keys.insert(key_of(request.feeds));
  return std::ssize(keys);
}

StatusOr<double> TimeRequest(Cluster& cluster, const GrapplerItem& item, const Request& request) {
  GN_RETURN_IF_ERROR(FeedRequest(cluster, item, request));
  const StatusOr<std::vector<double>> micros = cluster.TimeSteps(1);
  GN_RETURN_IF_ERROR(WithRequestName(micros.status(), item, request.index));
  return micros->front();
}

}  // namespace

StatusOr<Feeds> FeedsOfRequest(const GrapplerItem& item, int64_t index) {
  Feeds feeds = item.feeds;
  if (!item.requests) return feeds;
  GN_ASSIGN_OR_RETURN(std::vector<Tensor> values, item.requests->Values(index));
  for (size_t i = 0; i < feeds.size(); ++i) feeds[i].value = std::move(values[i]);
  return feeds;
}

StatusOr<GrapplerItem> WithOnlyRequest(GrapplerItem item, int64_t index) {
  GN_ASSIGN_OR_RETURN(item.feeds, FeedsOfRequest(item, index));
  item.requests = nullptr;
  return item;
}

Status WithRequestName(const Status& status, const GrapplerItem& item, int64_t index) {
  if (status.ok() || !item.requests || absl::IsCancelled(status)) return status;
  return WithContext(status, "on ", item.requests->Name(index));
}

std::string ShapesKey(const Feeds& feeds) {
  std::string key;
  for (const Feed& feed : feeds) key += Str(feed.value.shape());
  return key;
}

StatusOr<RequestSample> RequestSample::Of(const GrapplerItem& item) {
  RequestSample sample;
  sample.total_ = item.requests ? item.requests->size() : 1;
  const int64_t most_bytes = std::min(kMostBytes, MemoryLimit() / 8);
  int64_t count = std::min(sample.total_, kMostRequests);
  for (int64_t bytes = 0; sample.size() < count;) {
    const int64_t index = MiddleOfPart(sample.size(), count, sample.total_);
    GN_ASSIGN_OR_RETURN(Request request, ReadRequest(item, index));
    bytes += request.bytes;
    sample.requests_.push_back(std::move(request));
    if (bytes <= most_bytes || count == 1) continue;
    // Start over with fewer, and with room for later ones to be larger.
    count = std::max<int64_t>(sample.size() * 3 / 4, 1);
    sample.requests_.clear();
    bytes = 0;
  }
  return sample;
}

StatusOr<RequestSample> RequestSample::SameOf(const GrapplerItem& other) const {
  RequestSample sample = *this;
  for (Request& request : sample.requests_) {
    GN_ASSIGN_OR_RETURN(request, ReadRequest(other, request.index));
  }
  return sample;
}

RequestSample RequestSample::Thinned(int64_t count) const {
  if (count >= size()) return *this;
  std::vector<int64_t> by_size(size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::stable_sort(by_size, {}, [this](int64_t i) { return requests_[i].bytes; });
  std::set<int64_t> kept;
  for (int64_t part = 0; part < count; ++part)
    kept.insert(by_size[MiddleOfPart(part, count, size())]);
  RequestSample sample;
  sample.total_ = total_;
  for (const int64_t position : kept) sample.requests_.push_back(requests_[position]);
  return sample;
}

RequestSample RequestSample::ForPrediction() const {
  return CountKeys(requests_, WorkKey) <= kMostPredictions ? *this : Thinned(kMostPredictions);
}

const Request& RequestSample::Largest() const {
  return *std::ranges::max_element(requests_, {}, &Request::bytes);
}

RequestUse RequestSample::Use() const { return {total_, size(), CountKeys(requests_, ShapesKey)}; }

bool IsPredicting(const Cluster& cluster) {
  return dynamic_cast<const VirtualCluster*>(&cluster) != nullptr;
}

Status FeedRequest(Cluster& cluster, const GrapplerItem& item, const Request& request) {
  return WithRequestName(cluster.Refeed(item.module, request.feeds, item.fetches), item,
                         request.index);
}

StatusOr<std::vector<double>> TimeRequests(Cluster& cluster, const GrapplerItem& item,
                                           const RequestSample& sample, int64_t first,
                                           int64_t count) {
  const bool is_predicting = IsPredicting(cluster);
  std::map<std::string, double> predicted;
  std::vector<double> micros;
  for (int64_t position = first; position < first + count; ++position) {
    const Request& request = sample[position];
    const std::string key = is_predicting ? WorkKey(request.feeds) : "";
    if (!is_predicting || !predicted.contains(key)) {
      GN_ASSIGN_OR_RETURN(predicted[key], TimeRequest(cluster, item, request));
    }
    micros.push_back(predicted[key]);
  }
  return micros;
}

StatusOr<double> ProbeStepMicros(Cluster& cluster, const GrapplerItem& item,
                                 const RequestSample& sample) {
  GN_ASSIGN_OR_RETURN(const std::vector<double> micros,
                      TimeRequests(cluster, item, sample.Thinned(1), 0, 2));
  return std::max(std::ranges::min(micros), 1.0);
}

Status WarmUpShapes(Cluster& cluster, const GrapplerItem& item, const RequestSample& sample,
                    int steps) {
  for (int step = 0; step < steps; ++step) {
    std::set<std::string> seen;
    for (int64_t position = 0; position < sample.size(); ++position) {
      if (seen.insert(ShapesKey(sample[position].feeds)).second)
        GN_RETURN_IF_ERROR(TimeRequest(cluster, item, sample[position]).status());
    }
  }
  return OkStatus();
}

}  // namespace grapnel
