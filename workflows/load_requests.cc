#include "workflows/load_requests.h"

#include <algorithm>

#include "grappler/request_set.h"

namespace grapnel::workflows {

bool VaryBeyondRows(const RequestSample& sample) {
  const auto row_shape = [](const Feed& feed) {
    const Shape& shape = feed.value.shape();
    return Shape(shape.begin() + std::min(feed.value.rank(), 1), shape.end());
  };
  for (int64_t i = 1; i < sample.size(); ++i) {
    if (!std::ranges::equal(sample[i].feeds, sample[0].feeds, {}, row_shape, row_shape))
      return true;
  }
  return false;
}

int64_t UsualRows(const RequestSample& sample) {
  const Feeds feeds = sample.Thinned(1)[0].feeds;
  const bool has_rows = !feeds.empty() && feeds[0].value.rank() > 0;
  return has_rows ? std::max<int64_t>(feeds[0].value.dim(0), 1) : 1;
}

LoadTarget TargetFor(const GrapplerItem& item, const RequestSample& sample) {
  LoadTarget target{.requests = sample.size()};
  if (!item.requests) return target;
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < sample.size(); ++i) indices.push_back(sample[i].index);
  target.name = [set = item.requests, indices](int64_t i) { return set->Name(indices[i]); };
  return target;
}

std::vector<std::string> NotesOn(const RequestSample& sample) {
  const RequestUse use = sample.Use();
  if (use.used == use.total) return {};
  return {Str("The requests are ", use.used, " of the ", use.total,
              ", evenly spaced, since they are held in memory.")};
}

}  // namespace grapnel::workflows
