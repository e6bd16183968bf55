#include "experiments/tune.h"

#include <algorithm>

#include "base/clock.h"

namespace grapnel {
namespace {

using RewriteCounts = std::map<std::string, int64_t>;

StatusOr<RewriteCounts> CountRewrites(const ClusterFactory& factory, const Variant& variant) {
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<Cluster> cluster,
                      StartCluster(factory, variant.item, variant.passes));
  RewriteCounts counts;
  for (const PassReport& pass : cluster->optimize_report().passes) {
    for (const auto& [rule, count] : pass.rewrites) counts[pass.name + "/" + rule] = count;
  }
  return counts;
}

std::vector<std::string> Changes(const PassSettings& settings) {
  constexpr absl::string_view kChangeMeaning[] = {"autoparallel", "auto_mixed_precision",
                                                  "debug_stripper", "placement"};
  std::vector<std::string> changes;
  for (const Pass& pass : AllPasses()) {
    const bool is_on = settings.Has(pass.name);
    if (is_on || std::ranges::count(kChangeMeaning, pass.name) == 0)
      changes.push_back((is_on ? "-" : "+") + pass.name);
  }
  return changes;
}

}  // namespace

StatusOr<TuneResult> Tune(const ClusterFactory& factory, const Variant& start,
                          const AbOptions& options) {
  const int64_t start_time = NowNanos();
  const std::vector<std::string> changes = Changes(start.passes);
  TuneResult result{start.passes};
  GN_ASSIGN_OR_RETURN(RewriteCounts best_counts, CountRewrites(factory, start));
  for (const std::string& change : changes) {
    const double seconds_left = options.budget_seconds - SecondsSince(start_time);
    if (seconds_left <= 0) {
      result.untried.push_back(change);
      continue;
    }
    const Variant best{start.item, result.best, start.generated_feeds};
    Variant candidate = best;
    GN_RETURN_IF_ERROR(candidate.passes.Select(change));
    GN_ASSIGN_OR_RETURN(const RewriteCounts counts, CountRewrites(factory, candidate));
    if (counts == best_counts) continue;

    AbOptions one = options;
    one.budget_seconds = std::min(seconds_left / 4, options.budget_seconds / 8);
    if (options.progress)
      one.progress = [&](const std::string& activity) {
        options.progress(Str(change, ", ", activity));
      };
    // Among many trials one wins by chance now and then, but seldom twice.
    TuneTrial trial{.change = change, .kept = true};
    for (int test = 0; test < 2 && trial.kept; ++test) {
      GN_ASSIGN_OR_RETURN(trial.result, RunAbTest(factory, best, candidate, one));
      trial.kept = trial.result.verdict == Verdict::kFaster && trial.result.outputs.match();
    }
    if (trial.kept) {
      result.best = candidate.passes;
      best_counts = counts;
    }
    result.trials.push_back(std::move(trial));
  }
  return result;
}

}  // namespace grapnel
