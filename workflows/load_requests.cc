#include "workflows/load_requests.h"

#include <algorithm>

#include "base/interrupt.h"
#include "base/statistics.h"
#include "engine/callable.h"
#include "grappler/request_set.h"

namespace grapnel::workflows {
namespace {

constexpr int64_t kMostBytes = int64_t{256} << 20;
constexpr int64_t kMostRequests = 1 << 16;

int64_t BytesOf(const Tensor& tensor) {
  int64_t bytes = tensor.byte_size();
  if (tensor.dtype() != DType::kString) return bytes;
  for (const std::string& text : tensor.values<std::string>()) bytes += std::ssize(text);
  return bytes;
}

}  // namespace

bool HeldRequests::VaryBeyondRows() const {
  const auto row_shape = [](const Tensor& tensor) {
    return Shape(tensor.shape().begin() + std::min(tensor.rank(), 1), tensor.shape().end());
  };
  return std::ranges::any_of(values, [&](const std::vector<Tensor>& feeds) {
    return !std::ranges::equal(feeds, values[0], {}, row_shape, row_shape);
  });
}

int64_t HeldRequests::UsualRows() const {
  std::vector<double> rows;
  for (const std::vector<Tensor>& feeds : values) {
    rows.push_back(feeds.empty() || feeds[0].rank() == 0 ? 1
                                                         : static_cast<double>(feeds[0].dim(0)));
  }
  return std::max<int64_t>(static_cast<int64_t>(Median(rows)), 1);
}

StatusOr<HeldRequests> HoldRequests(const GrapplerItem& item) {
  if (!item.requests) return HeldRequests{{ValuesOf(item.feeds)}};
  HeldRequests held{.set = item.requests};
  int64_t room = std::min(kMostBytes, MemoryLimit() / 4);
  do {
    GN_RETURN_IF_ERROR(CheckInterrupt());
    GN_ASSIGN_OR_RETURN(std::vector<Tensor> feeds, held.set->Values(std::ssize(held.values)));
    for (const Tensor& feed : feeds) room -= BytesOf(feed);
    held.values.push_back(std::move(feeds));
  } while (room > 0 && std::ssize(held.values) < std::min(held.set->size(), kMostRequests));
  return held;
}

std::vector<std::string> NotesOnHeld(const RequestSet* set, size_t held) {
  if (!set || static_cast<int64_t>(held) == set->size()) return {};
  return {Str("Only the first ", held, " of ", set->size(),
              " requests are sent, since they are held in memory.")};
}

}  // namespace grapnel::workflows
