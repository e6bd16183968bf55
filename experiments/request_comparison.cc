#include "experiments/request_comparison.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/clock.h"
#include "experiments/reference.h"
#include "experiments/request_sample.h"
#include "grappler/request_set.h"

namespace grapnel {
namespace {

// However slow the model.
constexpr int64_t kFewestRequests = 8;
// So many shapes are each compiled for, and so have a plan of their own. The rest run as they
// would in a server, which is quicker.
constexpr size_t kMostCompiledShapes = 3;

class RequestComparer {
 public:
  RequestComparer(const ComparedSide& expected, const ComparedSide& actual,
                  const RequestComparisonOptions& options)
      : expected_(expected),
        actual_(actual),
        options_(options),
        requests_(*expected.item.requests),
        accuracy_{.total = requests_.size()} {}

  StatusOr<RequestComparison> Run() && {
    for (int64_t index = 0; index < accuracy_.total; index += Stride(index)) {
      if (options_.progress)
        options_.progress(Str("comparing request ", index + 1, " of ", accuracy_.total));
      const int64_t start = NowNanos();
      const size_t compiled = compiled_shapes_.size();
      GN_RETURN_IF_ERROR(CompareOn(index));
      // Loading and compiling say nothing of how long the other requests will take.
      if (compiled_shapes_.size() == compiled) seconds_spent_ += SecondsSince(start);
      ++visited_;
      if (accuracy_.compared == 0) return result_;  // A simulation.
    }
    for (Recorder* recorder : {&expected_.recorder, &actual_.recorder}) recorder->KeepPlans(false);
    result_.outputs.accuracy = std::move(accuracy_);
    return std::move(result_);
  }

 private:
  int64_t Stride(int64_t index) const {
    const double spent = seconds_spent_;
    if (spent <= options_.seconds / 2) return 1;
    const double affordable = (options_.seconds - spent) * static_cast<double>(visited_) / spent;
    const double steps = std::max(affordable, static_cast<double>(kFewestRequests - visited_));
    const auto left = static_cast<double>(accuracy_.total - 1 - index);
    if (steps < 1) return accuracy_.total;
    return std::max<int64_t>(std::llround(std::floor(left / steps)), 1);
  }

  Status CompareOn(int64_t index) {
    GN_ASSIGN_OR_RETURN(const Feeds feeds, FeedsOfRequest(expected_.item, index));
    const std::string shapes = ShapesKey(feeds);
    if (options_.only_first_shapes && shapes != ShapesKey(expected_.item.feeds)) return OkStatus();
    const bool is_compiled =
        compiled_shapes_.size() < kMostCompiledShapes && compiled_shapes_.insert(shapes).second;
    for (Recorder* recorder : {&expected_.recorder, &actual_.recorder})
      recorder->KeepPlans(!is_compiled);

    const int steps = std::max(expected_.recorder.steps_needed(), actual_.recorder.steps_needed());
    GN_ASSIGN_OR_RETURN(Reference reference, Reference::Record(expected_.recorder, feeds, steps));
    GN_RETURN_IF_ERROR(WithRequestName(reference.status(), expected_.item, index));
    if (reference.recording().outputs[0].empty()) {
      result_.outputs.obstacle = "a simulation computes no outputs";
      return OkStatus();
    }
    const bool has_same_feeds = actual_.item.requests == expected_.item.requests;
    GN_ASSIGN_OR_RETURN(const Feeds other_feeds,
                        has_same_feeds ? feeds : FeedsOfRequest(actual_.item, index));
    GN_ASSIGN_OR_RETURN(const Recording actual,
                        actual_.recorder.Record(other_feeds, reference.recording().steps()));
    GN_RETURN_IF_ERROR(AddAccuracy(reference.recording(), actual, index));
    // Telling rounding from a difference takes many more runs.
    if (result_.first_wrong) return OkStatus();
    GN_ASSIGN_OR_RETURN(Comparison one, reference.Judge(actual, options_.tolerance));
    if (one.differs()) {
      one.difference += Str(" (on ", requests_.Name(index), ")");
      result_.first_wrong = index;
    }
    result_.outputs.Merge(one);
    return OkStatus();
  }

  Status AddAccuracy(const Recording& expected, const Recording& actual, int64_t index) {
    const std::vector<Tensor>& want = expected.outputs[0];
    for (size_t i = 0; accuracy_.compared == 0 && i < want.size(); ++i) {
      if (want[i].valid() && !IsObject(want[i].dtype()))
        accuracy_.outputs.push_back({.fetch = i, .name = expected.fetches[i]});
    }
    ++accuracy_.compared;
    const bool has_all = actual.steps() > 0 && actual.outputs[0].size() == want.size();
    const std::string name = requests_.Name(index);
    for (OutputAccuracy& output : accuracy_.outputs) {
      GN_ASSIGN_OR_RETURN(
          const Closeness closeness,
          ClosenessOf(want[output.fetch], has_all ? actual.outputs[0][output.fetch] : Tensor()));
      output.Add(closeness, index, name);
    }
    return OkStatus();
  }

  const ComparedSide& expected_;
  const ComparedSide& actual_;
  const RequestComparisonOptions& options_;
  const RequestSet& requests_;
  double seconds_spent_ = 0;
  int64_t visited_ = 0;
  std::set<std::string> compiled_shapes_;
  Accuracy accuracy_;
  RequestComparison result_;
};

}  // namespace

StatusOr<RequestComparison> CompareOnRequests(const ComparedSide& expected,
                                              const ComparedSide& actual,
                                              const RequestComparisonOptions& options) {
  const auto count = [](const GrapplerItem& item) {
    return item.requests ? item.requests->size() : 0;
  };
  GN_REQUIRE(expected.item.requests && count(expected.item) == count(actual.item),
             "both sides must take the same requests, but one has ", count(expected.item),
             " and the other ", count(actual.item));
  return RequestComparer(expected, actual, options).Run();
}

}  // namespace grapnel
