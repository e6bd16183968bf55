#include "workflows/measure_sweep.h"

#include "workflows/sweep.h"

namespace grapnel::workflows {
namespace {

Status AddRow(const Setup& setup, const BuiltItem& built, MeasureSweepResult& result) {
  const Scenario& scenario = setup.scenario();
  const int threads = scenario.runtime.threads;
  const std::string point =
      Str("batch ", built.batch, built.length > 0 ? Str(", length ", built.length) : "",
          threads > 0 ? Str(", threads ", threads) : "");
  scenario.progress("measuring at " + point);
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<Cluster> cluster, setup.NewCluster());
  const StatusOr<Measurement> measurement = setup.MeasureStep(*cluster, built.item);
  GN_RETURN_IF_ERROR(WithContext(measurement.status(), "at ", point));
  if (result.rows.empty()) {
    result.assumptions = built.assumptions;
    NoteWhatRuns(*cluster, result.assumptions);
    result.runtime = measurement->runtime;
  }
  MeasuredPoint row{.batch = built.batch,
                    .length = built.length,
                    .step_micros = measurement->step_micros,
                    .mean_micros = measurement->requests ? measurement->requests->mean_micros
                                                         : measurement->step_micros.estimate,
                    .timed_steps = measurement->timed_steps,
                    .peak_memory_bytes = measurement->peak_memory_bytes};
  if (threads > 0) {
    row.threads = threads;
  } else if (scenario.cluster.target.empty()) {
    row.threads = cluster->GetDevices().begin()->second.num_cores();
  }
  result.rows.push_back(row);
  return OkStatus();
}

}  // namespace

double MeasuredPoint::ExamplesPerSecond() const {
  return mean_micros > 0 ? static_cast<double>(batch) * 1e6 / mean_micros : 0;
}

StatusOr<MeasureSweepResult> MeasureSweep(const MeasureSweepRequest& request) {
  GN_REQUIRE(!request.scenario.existing_cluster && !request.scenario.cluster_factory,
             "a sweep makes its own clusters");
  GN_ASSIGN_OR_RETURN(Setup setup, Setup::Create(request.scenario));
  const std::vector<int> counts = OrOnly(request.threads, request.scenario.runtime.threads);
  MeasureSweepResult result{.price = request.price};
  const auto measure = [&](const BuiltItem& built) -> Status {
    for (const int threads : counts) {
      setup.scenario().runtime.threads = threads;
      GN_RETURN_IF_ERROR(AddRow(setup, built, result));
    }
    return OkStatus();
  };
  GN_RETURN_IF_ERROR(SweepSizes(setup, request.batches, request.lengths, measure));
  return result;
}

}  // namespace grapnel::workflows
