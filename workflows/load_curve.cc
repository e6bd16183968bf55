#include "workflows/load_curve.h"

#include <algorithm>

#include "base/clock.h"
#include "base/interrupt.h"
#include "base/thread_pool.h"
#include "engine/callable.h"
#include "workflows/load_bench.h"

namespace grapnel::workflows {
namespace {

constexpr size_t kMostPoints = 6;
// For each core. Far enough past the peak of throughput to show that it is one.
constexpr int kMostClients = 4;
constexpr double kFewestSteps = 8;  // For a point.

// The scenario's counts of steps are for timing one step.
Setup ForLoad(Setup setup) {
  setup.scenario().timing = {};
  if (setup.scenario().cluster_factory) setup.scenario().existing_cluster = nullptr;
  return setup;
}

}  // namespace

StatusOr<std::vector<LoadResult>> TraceLoadCurve(const Setup& setup, const GrapplerItem& item,
                                                 double step_micros, double seconds) {
  std::vector<LoadResult> curve;
  const auto is_target = [&](const std::string& fetch) {
    return IsTarget(item.module.graph, fetch).value_or(true);
  };
  if (setup.scenario().runtime.allow_file_writes || !item.queue_runners.empty() ||
      std::ranges::any_of(item.fetches, is_target))
    return curve;
  std::vector<int> clients;
  for (int count = kMostClients * AvailableCores(); count > 1 && clients.size() + 1 < kMostPoints;
       count /= 2) {
    clients.insert(clients.begin(), count);
  }
  clients.insert(clients.begin(), 1);
  // One more share is for warming up.
  const double each = seconds / static_cast<double>(clients.size() + 1);
  GN_REQUIRE(each * 1e6 >= kFewestSteps * step_micros,
             "its steps take too long; `budget` gives more time.");
  const int64_t start = NowNanos();
  GN_ASSIGN_OR_RETURN(LoadBench bench, LoadBench::ForItem(ForLoad(setup), item, {}));
  bench.set_warmup_seconds(each / 2);
  for (const int count : clients) {
    // Each client's last request is waited for.
    if (curve.size() >= 2 && SecondsSince(start) + count * step_micros / 1e6 > 2 * seconds) break;
    GN_ASSIGN_OR_RETURN(LoadRow row, bench.Run(bench.given_settings(), {.clients = count}, each));
    GN_RETURN_IF_ERROR(CheckInterrupt());
    curve.push_back(std::move(row.result));
  }
  return curve;
}

Status CheckLoads(const CheckRequest& request, const Setup& setup, const GrapplerItem& item,
                  int attempts, CheckResult& result) {
  const LoadTestOptions& options = request.load;
  const double limit = *request.budgets.max_p99;
  GN_ASSIGN_OR_RETURN(const std::vector<Load> loads, LoadsToRun(options, result.assumptions));
  GN_ASSIGN_OR_RETURN(LoadBench bench, LoadBench::ForItem(ForLoad(setup), item, options));
  for (const Load& load : loads) {
    LoadRow row;
    // A request that fails is no noise of the machine's, so it gets no second chance.
    for (int i = 0; i < attempts && !row.result.Meets(limit) && row.result.errors() == 0; ++i) {
      GN_ASSIGN_OR_RETURN(row, bench.Run(bench.given_settings(), load,
                                         options.seconds.value_or(LoadBench::kDefaultSeconds)));
      GN_RETURN_IF_ERROR(CheckInterrupt());
    }
    result.loads.push_back({row.result, limit, row.result.Meets(limit)});
  }
  for (std::string& note : bench.Notes()) {
    if (std::ranges::count(result.assumptions, note) == 0)
      result.assumptions.push_back(std::move(note));
  }
  return OkStatus();
}

}  // namespace grapnel::workflows
