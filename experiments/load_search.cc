#include "experiments/load_search.h"

#include <algorithm>

namespace grapnel {
namespace {

constexpr int kMostClients = 256;
// Of the budget: for all of the trials, and for each confirmation.
constexpr double kTrialsShare = 0.7;
constexpr double kConfirmationShare = 0.1;
constexpr int kMostConfirmations = 3;
// What a candidate's share of time is divided by: its usual trials, and their warm-ups.
constexpr double kTrialsOfCandidate = 4;
constexpr double kTrialsOfOnlyCandidate = 10;
// Throughputs that are nearer than this are the same, as far as a short run can tell.
constexpr double kNoise = 1.03;

class Search {
 public:
  explicit Search(const LoadSearchOptions& options) : options_(options) {}

  StatusOr<LoadSearchResult> Run() {
    const std::vector<LoadCandidate>& candidates = options_.candidates;
    const double trials = !options_.loads.empty()  ? static_cast<double>(options_.loads.size()) + 1
                          : candidates.size() == 1 ? kTrialsOfOnlyCandidate
                                                   : kTrialsOfCandidate;
    trial_seconds_ = options_.trial_seconds.value_or(
        options_.budget_seconds * kTrialsShare / trials / static_cast<double>(candidates.size()));
    for (size_t i = 0; i < candidates.size(); ++i) {
      if (candidates[i].quicker && IsTooSlow(*candidates[i].quicker)) continue;
      if (i > 0 && !HasTime()) {
        ++result_.untried_candidates;
      } else {
        GN_RETURN_IF_ERROR(options_.loads.empty() ? SearchClients(i) : TryGivenLoads(i));
      }
    }
    GN_RETURN_IF_ERROR(Confirm());
    return std::move(result_);
  }

 private:
  bool HasTime() const {
    return options_.seconds_spent() + trial_seconds_ <= options_.budget_seconds * kTrialsShare;
  }
  bool Meets(const LoadTrial& trial) const { return trial.result.Meets(options_.max_p99_micros); }
  bool IsTooSlow(size_t candidate) const {
    return std::ranges::none_of(result_.trials,
                                [&](const LoadTrial& trial) {
                                  return trial.candidate == candidate && Meets(trial);
                                }) &&
           result_.untried_candidates == 0;
  }

  // Gives the throughput, or 0 where the budget is missed.
  StatusOr<double> Try(size_t candidate, const Load& load, double seconds, bool confirms = false) {
    GN_ASSIGN_OR_RETURN(LoadResult result, options_.run(candidate, load, seconds, confirms));
    if (result.is_interrupted) return Cancelled("the search was interrupted");
    const LoadTrial& trial =
        result_.trials.emplace_back(LoadTrial{candidate, std::move(result), confirms});
    return Meets(trial) ? trial.result.requests_per_second : 0;
  }

  Status TryGivenLoads(size_t candidate) {
    for (const Load& load : options_.loads)
      GN_RETURN_IF_ERROR(Try(candidate, load, trial_seconds_).status());
    return OkStatus();
  }

  Status SearchClients(size_t index) {
    const LoadCandidate& candidate = options_.candidates[index];
    int most_met = 0, fewest_missed = 0;
    double best = 0;
    int clients = std::min(candidate.first_clients, kMostClients);
    // Once it has met the budget, it leaves the later candidates their shares of the time. Its
    // first trial may have started a process, which is not held against it.
    std::optional<double> end_of_share;
    const auto has_time = [&] {
      const double now = options_.seconds_spent();
      const auto sharers = static_cast<double>(options_.candidates.size() - index);
      if (!end_of_share)
        end_of_share =
            now - trial_seconds_ + (options_.budget_seconds * kTrialsShare - now) / sharers;
      return HasTime() && (most_met == 0 || now < *end_of_share);
    };
    do {
      GN_ASSIGN_OR_RETURN(const double throughput,
                          Try(index, {.clients = clients}, trial_seconds_));
      if (throughput > 0 && throughput < best * kNoise) break;  // More clients only wait.
      best = std::max(best, throughput);
      (throughput > 0 ? most_met : fewest_missed) = clients;
      clients = fewest_missed == 0 ? 2 * clients : (most_met + fewest_missed) / 2;
      // Within an eighth is near enough.
    } while (clients > most_met + most_met / 8 && clients >= candidate.least_clients &&
             clients <= kMostClients && has_time());
    return OkStatus();
  }

  // Of those with about the most throughput, the one with the lowest p99.
  static std::vector<LoadTrial>::iterator BestOf(std::vector<LoadTrial>& trials) {
    const auto throughput = [](const LoadTrial& trial) {
      // An open loop's count of arrivals is chance, and no merit.
      const LoadResult& result = trial.result;
      return result.load.rate > 0 ? result.load.rate : result.requests_per_second;
    };
    const double most = throughput(*std::ranges::max_element(trials, {}, throughput));
    return std::ranges::min_element(trials, {}, [&](const LoadTrial& trial) {
      return std::pair(throughput(trial) * kNoise < most, trial.result.latency.p99);
    });
  }

  Status Confirm() {
    const double seconds = std::max(trial_seconds_, options_.budget_seconds * kConfirmationShare);
    std::vector<LoadTrial> left = result_.trials;
    std::erase_if(left, [&](const LoadTrial& trial) { return !Meets(trial); });
    for (int i = 0; i < kMostConfirmations && !left.empty(); ++i) {
      const auto best = BestOf(left);
      const LoadTrial claim = std::move(*best);
      left.erase(best);
      GN_ASSIGN_OR_RETURN(const double throughput,
                          Try(claim.candidate, claim.result.load, seconds, /*confirms=*/true));
      result_.has_winner = throughput > 0;
      if (result_.has_winner || left.empty()) break;
      // The others were perhaps as lucky. Those with room for that go on, or else the safest does.
      const double luck = result_.trials.back().result.latency.p99 / claim.result.latency.p99;
      const auto p99 = [](const LoadTrial& trial) { return trial.result.latency.p99; };
      const double most =
          std::max(options_.max_p99_micros / luck, p99(*std::ranges::min_element(left, {}, p99)));
      std::erase_if(left, [&](const LoadTrial& trial) { return p99(trial) > most; });
    }
    return OkStatus();
  }

  const LoadSearchOptions& options_;
  double trial_seconds_ = 0;
  LoadSearchResult result_;
};

}  // namespace

StatusOr<LoadSearchResult> SearchLoad(const LoadSearchOptions& options) {
  GN_REQUIRE(options.max_p99_micros > 0, "`max_p99` must be positive");
  GN_REQUIRE(options.budget_seconds > 0, "`budget` must be positive");
  return Search(options).Run();
}

}  // namespace grapnel
