// What a model's server has done, in Prometheus's text format.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

#include "base/status.h"
#include "session/serving/request_queue.h"

namespace grapnel {

class ServedModel;

enum class ServingProtocol : uint8_t { kGrpc, kRest };
enum class ServingMethod : uint8_t {
  kPredict,
  kClassify,
  kRegress,
  kMultiInference,
  kGetModelMetadata,
  kGetModelStatus,
};

// Thread-safe. No label's value comes from a client, so the number of series is bounded.
class ServingMetrics {
 public:
  // `model` must outlive this. `queue_counts` may be null.
  ServingMetrics(const ServedModel& model, std::function<RequestQueue::Counts()> queue_counts)
      : model_(model), queue_counts_(std::move(queue_counts)) {}

  // Once for each request, refused ones too. It takes no lock.
  void Record(ServingProtocol protocol, ServingMethod method, const Status& status,
              int64_t latency_nanos);
  std::string ToPrometheusText() const;

 private:
  class Page;

  static constexpr int kProtocols = 2;
  static constexpr int kMethods = 6;
  static constexpr int kStatusCodes = 17;
  static constexpr int kLatencyBuckets = 34;  // The last has no upper bound.

  struct Series {
    std::array<std::atomic<int64_t>, kStatusCodes> by_status{};
    // Of the requests that succeeded.
    std::array<std::atomic<int64_t>, kLatencyBuckets> by_latency{};
    std::atomic<int64_t> latency_nanos = 0;
  };

  void AddRequestCounts(Page& page) const;
  void AddLatencies(Page& page) const;
  void AddVersions(Page& page) const;

  const ServedModel& model_;
  const std::function<RequestQueue::Counts()> queue_counts_;
  std::array<std::array<Series, kMethods>, kProtocols> series_;
};

}  // namespace grapnel
