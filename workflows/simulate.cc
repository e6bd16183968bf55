#include "workflows/simulate.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "clusters/virtual_cluster.h"
#include "experiments/calibrate_gpu.h"
#include "formats/files.h"
#include "workflows/overwrites.h"
#include "workflows/setup.h"
#include "workflows/source_of_step.h"

namespace grapnel::workflows {
namespace {

StatusOr<Setup> SimulatedSetup(Scenario scenario, const SweptOptions& swept = {}) {
  scenario.cluster.simulate = true;
  return Setup::Create(std::move(scenario), swept);
}

// Of the prepared step.
StatusOr<Simulation> SimulationOf(const VirtualCluster& cluster, const SimulatorOptions& options,
                                  const GrapplerItem& item) {
  std::vector<std::string> names;
  for (const Workload::Loop& loop : cluster.workload().loops) names.push_back(loop.name);
  for (const auto& [name, count] : options.trips) {
    GN_REQUIRE(std::ranges::count(names, name), "`trips`: the step has no loop '", name, "'.",
               DidYouMean(name, names));
  }
  return Simulation{.device = cluster.machine().name,
                    .fitted_to = cluster.machine().devices[0].profile->fitted_to(),
                    .batch = BatchOf(item),
                    .replicas = cluster.simulation_options().data_parallel.replicas,
                    .prediction = cluster.prediction(),
                    .loops = cluster.workload().loops};
}

StatusOr<Simulation> Predict(const Setup& setup, const GrapplerItem& item) {
  const Scenario& scenario = setup.scenario();
  scenario.progress(Str("simulating ", scenario.cluster.device, " at batch ", BatchOf(item)));
  GN_ASSIGN_OR_RETURN(const auto cluster, setup.NewVirtualCluster());
  GN_RETURN_IF_ERROR(cluster->Initialize(item));
  GN_RETURN_IF_ERROR(cluster->Prepare(item.module, item.feeds, item.fetches));
  return SimulationOf(*cluster, scenario.cluster.simulator, item);
}

template <typename T>
std::vector<T> OrOnly(const std::vector<T>& values, const T& only) {
  return values.empty() ? std::vector{only} : values;
}

}  // namespace

double Simulation::ExamplesPerSecond() const {
  return prediction.micros > 0 ? static_cast<double>(batch) * replicas * 1e6 / prediction.micros
                               : 0;
}

StatusOr<SimulateResult> Simulate(const SimulateRequest& request) {
  GN_ASSIGN_OR_RETURN(const Setup setup, SimulatedSetup(request.scenario));
  GN_RETURN_IF_ERROR(
      InputFiles(request.scenario).CheckSparedBy({request.files.trace, request.files.save_costs}));
  GN_ASSIGN_OR_RETURN(const std::shared_ptr<Cluster> cluster, setup.GetCluster());
  const auto* simulated = dynamic_cast<const VirtualCluster*>(cluster.get());
  GN_REQUIRE(simulated, "a simulation needs a virtual cluster, not a ", cluster->type(), " one");
  GN_ASSIGN_OR_RETURN(const Subject subject, setup.Load());

  SimulateResult result{.assumptions = subject.built.assumptions};
  GN_ASSIGN_OR_RETURN(result.measurement, setup.MeasureStep(*cluster, subject.built.item));
  GN_ASSIGN_OR_RETURN(const GrapplerItem item, TracedItem(subject.built.item, result.measurement));
  GN_ASSIGN_OR_RETURN(result.simulation,
                      SimulationOf(*simulated, request.scenario.cluster.simulator, item));
  const Prediction& prediction = result.simulation.prediction;
  result.measurement.step_micros = {prediction.micros, prediction.low_micros,
                                    prediction.high_micros};
  result.origins = SourceOfStep(setup, item).OriginsOf(result.measurement.nodes);
  GN_RETURN_IF_ERROR(request.files.Write(result.measurement));
  return result;
}

StatusOr<SweepResult> Sweep(const SweepRequest& request) {
  GN_REQUIRE(!request.scenario.existing_cluster && !request.scenario.cluster_factory,
             "a sweep makes its own clusters");
  GN_ASSIGN_OR_RETURN(Setup setup,
                      SimulatedSetup(request.scenario, {request.devices, request.replicas}));
  Scenario& point = setup.scenario();
  const std::vector devices = OrOnly(request.devices, point.cluster.device);
  const std::vector counts = OrOnly(request.replicas, point.cluster.simulator.replicas.value_or(1));
  SweepResult result;
  for (const int64_t batch : OrOnly(request.batches, point.step.batch)) {
    point.step.batch = batch;
    GN_ASSIGN_OR_RETURN(Subject subject, setup.Load());
    GN_RETURN_IF_ERROR(KeepMiddlingRequest(subject.built));
    if (result.rows.empty()) result.assumptions = subject.built.assumptions;
    for (const std::string& device : devices) {
      for (const int replicas : counts) {
        point.cluster.device = device;
        point.cluster.simulator.replicas = replicas;
        GN_ASSIGN_OR_RETURN(Simulation row, Predict(setup, subject.built.item));
        result.rows.push_back(std::move(row));
      }
    }
  }
  return result;
}

StatusOr<CalibrateResult> Calibrate(const CalibrateRequest& request) {
  GN_ASSIGN_OR_RETURN(const Setup setup, Setup::Create(request.scenario));
  GN_RETURN_IF_ERROR(InputFiles(request.scenario).CheckSparedBy({request.output}));
  const ClusterOptions& cluster = setup.scenario().cluster;
  CalibrateOptions options{.progress = setup.scenario().progress};
  const bool is_gpu = absl::AsciiStrToLower(cluster.device) == "gpu";
  options.seconds = request.budget.value_or(is_gpu ? kGpuCalibrationSeconds : options.seconds);
  const ClusterFactory factory = [&setup] { return setup.NewCluster(); };
  CalibrateResult result{.output = request.output};
  GN_ASSIGN_OR_RETURN(result.calibration,
                      is_gpu ? CalibrateGpu(factory, cluster.gpu_math == GpuMath::kTf32, options)
                             : grapnel::Calibrate(factory, options));
  if (!request.output.empty()) {
    GN_RETURN_IF_ERROR(
        WriteFileAtomically(request.output, ProfileText(result.calibration.profile)));
  }
  return result;
}

}  // namespace grapnel::workflows
