#include "workflows/load.h"

#include "base/clock.h"
#include "base/thread_pool.h"
#include "formats/files.h"
#include "workflows/display/format.h"
#include "workflows/load_bench.h"
#include "workflows/load_server.h"
#include "workflows/load_settings.h"
#include "workflows/overwrites.h"

namespace grapnel::workflows {
namespace {

// Of a search's time, for each cluster that it starts.
constexpr double kWarmupShare = 0.03;

Status CheckFitsTogether(const LoadTestRequest& request, const Scenario& scenario) {
  GN_REQUIRE(request.max_p99 || (!request.budget && request.output.empty()),
             "`budget` and `output` are for a search, which `max_p99` asks for");
  GN_REQUIRE(request.output.empty() || scenario.cluster.target.empty(),
             "with a `target` only the load is searched, so there are no settings for `output`");
  GN_REQUIRE(scenario.timing.steps == 0 || (!request.load.seconds && !request.max_p99),
             "`steps` fixes the number of requests, and excludes `seconds` and `max_p99`");
  GN_REQUIRE(scenario.timing.steps == 0 || request.load.rates.empty(),
             "`steps` counts the requests of `clients`; a `rate` lasts for `seconds`");
  const bool has_model = HasModel(scenario);
  GN_REQUIRE(!scenario.cluster.target.empty() || (has_model && request.load.name.empty()),
             has_model ? "`name` needs" : "give a model, or", " a `target` that serves models");
  GN_RETURN_IF_ERROR(LoadsOf(request.load).status());
  InputFiles inputs(scenario);
  inputs.Add({request.load.batching});
  return inputs.CheckSparedBy({request.output});
}

Status RunEach(const LoadTestOptions& options, LoadBench& bench, LoadTestResult& result) {
  GN_ASSIGN_OR_RETURN(const std::vector<Load> loads, LoadsToRun(options, result.assumptions));
  for (const Load& load : loads) {
    StatusOr<LoadRow> row = bench.Run(bench.given_settings(), load,
                                      options.seconds.value_or(LoadBench::kDefaultSeconds));
    // The rows so far are worth having, even where a heavier load brings a server down.
    if (!row.ok() && !result.rows.empty()) {
      result.notes.push_back(
          Str("Stopped at ", load.ToString(), ": ", row.status().message(), "."));
      result.is_cut_short = true;
      break;
    }
    GN_RETURN_IF_ERROR(row.status());
    if (result.rows.emplace_back(*std::move(row)).result.is_interrupted) break;
  }
  return OkStatus();
}

Candidates CandidatesFor(const Setup& setup, const LoadBench& bench, LoadTestResult& result) {
  if (bench.is_remote()) return {{ServingSettings()}, {LoadCandidate()}};
  SettingsSpace space{.given = bench.given_settings(),
                      .cores = AvailableCores(),
                      .is_tensorflow = setup.is_in_tensorflow(),
                      .rows = UsualRows(bench.requests())};
  if (!space.given.batching) {
    std::string obstacle = bench.WhyUnbatched();
    if (obstacle.empty() && space.is_tensorflow && VaryBeyondRows(bench.requests()))
      obstacle = "TensorFlow Serving would have to pad these requests, which may change answers";
    space.can_batch = obstacle.empty();
    if (!space.can_batch)
      result.notes.push_back(Str("Batching is not tried, since ", obstacle, "."));
  }
  return CandidatesOf(space);
}

Status DescribeWinner(const std::string& output, const LoadBench& bench, LoadTestResult& result) {
  const LoadRow& winner = result.rows.back();
  const bool needs_padding = winner.settings.batching && VaryBeyondRows(bench.requests());
  if (needs_padding) {
    result.notes.emplace_back(
        "TensorFlow Serving's flags leave batching off: it would have to pad these requests, which "
        "may change answers.");
  }
  result.settings =
      ServerSettingsOf(winner.settings, output.empty() ? "FILE" : output, needs_padding);
  if (output.empty()) return OkStatus();
  const std::string measured =
      Str("Measured on ", bench.runtime().ToString(), " with ", AvailableCores(), " cores and ",
          winner.result.load.ToString(), ": ", FormatCount(winner.result.requests_per_second),
          " requests/s, p99 ", FormatMicros(winner.result.latency.p99), ".");
  GN_RETURN_IF_ERROR(WriteFileAtomically(output, SettingsFileOf(*result.settings, measured)));
  result.output = output;
  return OkStatus();
}

Status Search(const LoadTestRequest& request, const Setup& setup, int64_t start_nanos,
              LoadBench& bench, LoadTestResult& result) {
  const Scenario& scenario = setup.scenario();
  GN_REQUIRE(bench.is_remote() || (!scenario.existing_cluster && !scenario.cluster_factory),
             "a search makes clusters with threads of its own choice, so it can be given none");
  const Candidates candidates = CandidatesFor(setup, bench, result);
  LoadSearchOptions options{.max_p99_micros = *request.max_p99,
                            .trial_seconds = request.load.seconds,
                            .candidates = candidates.of_search};
  options.budget_seconds = request.budget.value_or(options.budget_seconds);
  bench.set_warmup_seconds(options.budget_seconds * kWarmupShare);
  GN_ASSIGN_OR_RETURN(options.loads, LoadsOf(request.load));
  options.seconds_spent = [start_nanos] { return SecondsSince(start_nanos); };
  options.run = [&](size_t candidate, const Load& load, double seconds,
                    bool is_fresh) -> StatusOr<LoadResult> {
    if (is_fresh) bench.Stop();
    GN_ASSIGN_OR_RETURN(LoadRow row, bench.Run(candidates.settings[candidate], load, seconds));
    row.is_confirmation = is_fresh;
    return result.rows.emplace_back(std::move(row)).result;
  };
  GN_ASSIGN_OR_RETURN(const LoadSearchResult search, SearchLoad(options));
  if (search.untried_candidates > 0) {
    result.notes.push_back(Str("There was no time for ", search.untried_candidates, " of ",
                               candidates.settings.size(), " settings; raise `budget`."));
  }
  result.has_winner = search.has_winner;
  if (!search.has_winner || bench.is_remote()) return OkStatus();
  return DescribeWinner(request.output, bench, result);
}

}  // namespace

StatusOr<LoadTestResult> LoadTest(const LoadTestRequest& request) {
  const int64_t start_nanos = NowNanos();
  GN_ASSIGN_OR_RETURN(const Setup setup, Setup::Create(request.scenario));
  GN_RETURN_IF_ERROR(CheckFitsTogether(request, setup.scenario()));
  LoadTestResult result{.target = setup.scenario().cluster.target,
                        .price = request.price,
                        .max_p99 = request.max_p99};
  const auto test = [&](LoadBench& bench, bool is_generated) -> StatusOr<LoadTestResult> {
    const Status status = request.max_p99 ? Search(request, setup, start_nanos, bench, result)
                                          : RunEach(request.load, bench, result);
    if (absl::IsInvalidArgument(status) && is_generated && bench.has_sent())
      return InvalidArgument(status.message(),
                             "; the inputs were generated, and `data` gives real ones");
    GN_RETURN_IF_ERROR(status);
    result.runtime = bench.runtime();
    for (std::string& note : bench.Notes()) result.notes.push_back(std::move(note));
    return std::move(result);
  };
  if (TargetServesModels(setup.scenario(), request.load)) {
    GN_ASSIGN_OR_RETURN(ServerUnderLoad server, ReachServer(setup, request.load));
    result.assumptions = std::move(server.assumptions);
    result.notes = std::move(server.notes);
    LoadBench bench = LoadBench::ForServer(setup, std::move(server.target), request.load);
    return test(bench, server.has_generated_inputs);
  }
  GN_ASSIGN_OR_RETURN(const Subject subject, setup.Load());
  result.assumptions = subject.built.assumptions;
  GN_ASSIGN_OR_RETURN(LoadBench bench, LoadBench::ForItem(setup, subject.built.item, request.load));
  return test(bench, !subject.built.generated_feeds.empty());
}

}  // namespace grapnel::workflows
