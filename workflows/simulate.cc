#include "workflows/simulate.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "clusters/virtual_cluster.h"
#include "experiments/calibrate_gpu.h"
#include "formats/files.h"
#include "grappler/request_set.h"
#include "workflows/cheapest.h"
#include "workflows/overwrites.h"
#include "workflows/setup.h"
#include "workflows/source_of_step.h"
#include "workflows/sweep.h"

namespace grapnel::workflows {
namespace {

// Grappler takes most of it.
constexpr double kTensorFlowCalibrationSeconds = 180;
// TensorFlow gets some percent slower in a process that has run many graphs.
constexpr int kClustersPerProcess = 50;

StatusOr<Setup> SimulatedSetup(Scenario scenario, const SweptOptions& swept = {}) {
  scenario.cluster.simulate = true;
  return Setup::Create(std::move(scenario), swept);
}

std::optional<GpuStep> GpuStepOf(const VirtualCluster& cluster) {
  if (!cluster.launches()) return std::nullopt;
  GpuStep step;
  for (size_t i = 0; i < cluster.workload().ops.size(); ++i) {
    const Workload::Op& op = cluster.workload().ops[i];
    const PlannedOp& planned = (*cluster.launches())[i];
    if (op.runs == 0) continue;
    if (!planned.why_on_cpu.empty())
      step.on_cpu.push_back({op.name, op.node->op, planned.why_on_cpu});
    const size_t first = step.launches.size();
    for (const Launch& launch : planned.launches) {
      if (step.launches.size() == first || step.launches.back().kind != launch.kind)
        step.launches.push_back({op.name, std::string(launch.kind), 0});
      step.launches.back().count += static_cast<double>(launch.count) * op.runs;
    }
  }
  return step;
}

// Of the prepared step.
StatusOr<Simulation> SimulationOf(const VirtualCluster& cluster, const SimulatorOptions& options,
                                  const BuiltItem& built) {
  std::vector<std::string> names;
  for (const Workload::Loop& loop : cluster.workload().loops) names.push_back(loop.name);
  for (const auto& [name, count] : options.trips) {
    GN_REQUIRE(std::ranges::count(names, name), "`trips`: the step has no loop '", name, "'.",
               DidYouMean(name, names));
  }
  const Machine& machine = cluster.machine();
  return Simulation{.device = machine.name,
                    .fitted_to = machine.devices[machine.DefaultDevice()].profile->fitted_to(),
                    .batch = built.batch,
                    .replicas = cluster.simulation_options().data_parallel.replicas,
                    .prediction = cluster.prediction(),
                    .loops = cluster.workload().loops,
                    .length = built.length,
                    .runtime = cluster.runtime().name,
                    .xla = cluster.predicts_xla(),
                    .gpu = GpuStepOf(cluster)};
}

StatusOr<Simulation> Predict(const Setup& setup, const BuiltItem& built, Assumptions& assumptions) {
  const GrapplerItem& item = built.item;
  const Scenario& scenario = setup.scenario();
  scenario.progress(Str("simulating ", scenario.cluster.device, " at batch ", built.batch));
  GN_ASSIGN_OR_RETURN(const auto cluster, setup.NewVirtualCluster());
  GN_RETURN_IF_ERROR(cluster->Initialize(item));
  GN_RETURN_IF_ERROR(cluster->Prepare(item.module, item.feeds, item.fetches));
  NoteBasis(setup, *cluster, assumptions);
  return SimulationOf(*cluster, scenario.cluster.simulator, built);
}

}  // namespace

void NoteBasis(const Setup& setup, const VirtualCluster& cluster, Assumptions& assumptions) {
  Assumptions notes;
  NoteWhatRuns(cluster, notes);
  if (cluster.machine().HasTpu()) {
    notes.emplace_back(
        "A TPU runs TensorFlow with XLA. Its kernels are unchecked estimates near its peak rates, "
        "which favours it over a GPU.");
  }
  if (const std::string& source = setup.scenario().cluster.simulator.measured_on; !source.empty()) {
    const auto& nodes = cluster.prediction().nodes;
    const auto has_kernel = [](const Prediction::NodeRun& run) { return run.cost.total > 0; };
    notes.push_back(Str("On ", cluster.machine().name, ", ",
                        std::ranges::count_if(nodes, &Prediction::NodeRun::is_scaled), " of ",
                        std::ranges::count_if(nodes, has_kernel),
                        " kernels are scaled from their times on ", source, "."));
  }
  if (const std::optional<GpuStep> gpu = GpuStepOf(cluster); gpu && !gpu->on_cpu.empty()) {
    const bool is_assumed = cluster.prediction().devices.size() > cluster.machine().devices.size();
    notes.push_back(
        Str("On ", cluster.machine().name, ", some nodes fall to the CPU",
            is_assumed ? Str(", which is taken to be an ", VirtualCluster::kAssumedHost) : "",
            ". `runtime=tensorflow` predicts TensorFlow, which has more GPU kernels."));
  }
  for (std::string& note : notes) {
    if (!std::ranges::count(assumptions, note)) assumptions.push_back(std::move(note));
  }
}

int64_t GpuStep::CountLaunches() const {
  double count = 0;
  for (const Launches& of_node : launches) count += of_node.count;
  return SaturatedCount(count);
}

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
  NoteBasis(setup, *simulated, result.assumptions);
  GN_ASSIGN_OR_RETURN(const GrapplerItem item, TracedItem(subject.built.item, result.measurement));
  GN_ASSIGN_OR_RETURN(result.simulation,
                      SimulationOf(*simulated, request.scenario.cluster.simulator, subject.built));
  if (result.measurement.requests) result.simulation.batch = BatchOf(item);
  const Prediction& prediction = result.simulation.prediction;
  result.measurement.step_micros = {prediction.micros, prediction.low_micros,
                                    prediction.high_micros};
  result.origins = SourceOfStep(setup, item).OriginsOf(result.measurement.nodes);
  GN_RETURN_IF_ERROR(request.files.Write(result.measurement));
  return result;
}

Status SweepRequest::CheckPrices() const {
  const size_t count = std::max<size_t>(devices.size(), 1);
  GN_REQUIRE(prices.empty() || prices.size() == count,
             "`price` needs one value for each device: ", count, ", not ", prices.size());
  return OkStatus();
}

std::optional<double> SweepRequest::PriceOf(size_t device) const {
  return device < prices.size() ? std::optional(prices[device]) : std::nullopt;
}

StatusOr<SweepResult> Sweep(const SweepRequest& request) {
  GN_REQUIRE(!request.scenario.existing_cluster && !request.scenario.cluster_factory,
             "a sweep makes its own clusters");
  GN_RETURN_IF_ERROR(request.CheckPrices());
  GN_ASSIGN_OR_RETURN(Setup setup,
                      SimulatedSetup(request.scenario, {request.devices, request.replicas}));
  Scenario& point = setup.scenario();
  const std::vector devices = OrOnly(request.devices, point.cluster.device);
  const std::vector counts = OrOnly(request.replicas, point.cluster.simulator.replicas.value_or(1));
  // Measured times are of one step's sizes.
  GN_REQUIRE(point.cluster.simulator.measured_on.empty() ||
                 (request.batches.size() <= 1 && request.lengths.size() <= 1),
             "`measured_on` takes one batch size and length: those that were measured");
  SweepResult result{.max_step_time = request.max_step_time};
  const auto predict = [&](BuiltItem built) -> Status {
    const bool has_requests = built.item.requests && built.item.requests->size() > 1;
    GN_RETURN_IF_ERROR(KeepMiddlingRequest(built));
    if (has_requests) built.batch = BatchOf(built.item);
    if (result.rows.empty()) result.assumptions = built.assumptions;
    for (size_t device = 0; device < devices.size(); ++device) {
      for (const int replicas : counts) {
        point.cluster.device = devices[device];
        point.cluster.simulator.replicas = replicas;
        GN_ASSIGN_OR_RETURN(result.rows.emplace_back(), Predict(setup, built, result.assumptions));
        result.rows.back().price = request.PriceOf(device);
      }
    }
    return OkStatus();
  };
  GN_RETURN_IF_ERROR(SweepSizes(setup, request.batches, request.lengths, predict));
  ChooseCheapest(request.max_step_time, result.rows);
  return result;
}

StatusOr<CalibrateResult> Calibrate(const CalibrateRequest& request) {
  Scenario silent = request.scenario;  // Hundreds of clusters start.
  silent.progress = nullptr;
  GN_ASSIGN_OR_RETURN(const Setup setup, Setup::Create(silent));
  GN_RETURN_IF_ERROR(InputFiles(request.scenario).CheckSparedBy({request.output}));
  const ClusterOptions& cluster = setup.scenario().cluster;
  CalibrateOptions options{.progress = request.scenario.progress};
  const bool is_gpu = absl::AsciiStrToLower(cluster.device) == "gpu";
  if (is_gpu) options.seconds = kGpuCalibrationSeconds;
  if (setup.is_in_tensorflow()) {
    const TensorFlowOptions& given = cluster.tensorflow;
    GN_REQUIRE((given == TensorFlowOptions{given.python}),
               "TensorFlow is calibrated with its default settings");
    options.seconds = kTensorFlowCalibrationSeconds;
    options.own_runtime = [&setup]() -> StatusOr<std::unique_ptr<Cluster>> {
      GN_ASSIGN_OR_RETURN(const Setup own, Setup::Create({.runtime = setup.scenario().runtime}));
      return own.NewCluster();
    };
  }
  options.seconds = request.budget.value_or(options.seconds);
  std::optional<Setup> young;
  int clusters = 0;
  const ClusterFactory factory = [&]() -> StatusOr<std::unique_ptr<Cluster>> {
    if (setup.is_in_tensorflow() && ++clusters % kClustersPerProcess == 0) {
      GN_ASSIGN_OR_RETURN(Setup renewed, Setup::Create(silent));
      young.emplace(std::move(renewed));
    }
    return (young ? *young : setup).NewCluster();
  };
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
