// The user's requests, as many of them as a timing can hold and afford.
#pragma once

#include <string>
#include <vector>

#include "clusters/cluster.h"

namespace grapnel {

// How much of an item's requests a figure is over.
struct RequestUse {
  int64_t total = 0;
  int64_t used = 0;
  int64_t shapes = 0;  // The different ones, among those used.
};

// The item's feeds, with the values of one of its requests.
StatusOr<Feeds> FeedsOfRequest(const GrapplerItem& item, int64_t index);
// A copy of the item whose only feeds are those.
StatusOr<GrapplerItem> WithOnlyRequest(GrapplerItem item, int64_t index);
// Names the request in a step's error, unless the item has none.
Status WithRequestName(const Status& status, const GrapplerItem& item, int64_t index);
// Equal for feeds of the same shapes.
std::string ShapesKey(const Feeds& feeds);

// Requests in memory, in their own order. The same requests always give the same sample.
class RequestSample {
 public:
  struct Request {
    int64_t index;  // Among the item's.
    Feeds feeds;
    int64_t bytes;
  };

  // All of them, or as many as a bound on their number and bytes allows, evenly spaced.
  static StatusOr<RequestSample> Of(const GrapplerItem& item);
  // The requests of the same numbers, for the other side of a comparison.
  StatusOr<RequestSample> SameOf(const GrapplerItem& other) const;
  // At most so many, whose sizes are spread as those of all are.
  RequestSample Thinned(int64_t count) const;
  // As many as are quick to predict.
  RequestSample ForPrediction() const;

  int64_t size() const { return std::ssize(requests_); }
  // Positions past the last start over.
  const Request& operator[](int64_t position) const { return requests_[position % size()]; }
  const Request& Largest() const;
  RequestUse Use() const;

 private:
  int64_t total_ = 0;
  std::vector<Request> requests_;
};

bool IsPredicting(const Cluster& cluster);

// These take a cluster that has the item's step prepared, and leave it with other feeds.

Status FeedRequest(Cluster& cluster, const GrapplerItem& item,
                   const RequestSample::Request& request);
// A step's time for each of `count` requests from the position `first` on.
StatusOr<std::vector<double>> TimeRequests(Cluster& cluster, const GrapplerItem& item,
                                           const RequestSample& sample, int64_t first,
                                           int64_t count);
// That of a warm step on a request of middling size, to plan by.
StatusOr<double> ProbeStepMicros(Cluster& cluster, const GrapplerItem& item,
                                 const RequestSample& sample);
// Runs so many steps at each of the sample's shapes.
Status WarmUpShapes(Cluster& cluster, const GrapplerItem& item, const RequestSample& sample,
                    int steps);

}  // namespace grapnel
