// `simulate` and `calibrate`.
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "clusters/virtual_cluster.h"
#include "experiments/calibrate_gpu.h"
#include "formats/files.h"
#include "tools/cli/answers.h"
#include "tools/cli/display.h"
#include "tools/cli/setup.h"

namespace grapnel {
namespace {

constexpr size_t kLiveTensorsShown = 5;

StatusOr<WorkloadOptions> WorkloadOptionsOf(const SimulationFlags& flags) {
  WorkloadOptions options;
  for (const std::string& text : flags.trips) {
    const size_t equals = text.rfind('=');
    double count = 0;
    GN_REQUIRE(absl::SimpleAtod(text.substr(equals + 1), &count) && count >= 0,
               "write --trips COUNT or --trips LOOP=COUNT, not '", text, "'");
    (equals == std::string::npos ? options.default_trip_count
                                 : options.trip_counts[text.substr(0, equals)]) = count;
  }
  GN_ASSIGN_OR_RETURN(const MeasuredCosts measured, ReadCosts(flags.trips_from));
  for (const auto& [name, cost] : measured) {
    if (cost.runs > 0) options.measured_runs[name] = cost.runs;
  }
  return options;
}

StatusOr<std::unique_ptr<VirtualCluster>> MakeCluster(const Flags& flags, const std::string& device,
                                                      int replicas) {
  const SimulationFlags& given = flags.simulation;
  SimulationOptions options{.cost = {.tf32 = given.gpu_math == "tf32"},
                            .data_parallel = given.data_parallel};
  options.data_parallel.replicas = replicas;
  if (!given.order.empty()) {
    GN_ASSIGN_OR_RETURN(options.order, ParseReadyOrder(given.order));
  }
  GN_ASSIGN_OR_RETURN(options.measured, ReadCosts(given.costs));
  GN_ASSIGN_OR_RETURN(WorkloadOptions workload, WorkloadOptionsOf(given));
  GN_ASSIGN_OR_RETURN(Machine machine, MachineOf(device));
  auto cluster =
      std::make_unique<VirtualCluster>(std::move(machine), std::move(options), std::move(workload));
  GN_RETURN_IF_ERROR(Configure(flags, *cluster));
  GN_RETURN_IF_ERROR(cluster->Provision());
  return cluster;
}

Status CheckLoopNames(const SimulationFlags& flags, const Workload& workload) {
  GN_ASSIGN_OR_RETURN(const WorkloadOptions options, WorkloadOptionsOf(flags));
  std::vector<std::string> names;
  for (const Workload::Loop& loop : workload.loops) names.push_back(loop.name);
  for (const auto& [name, count] : options.trip_counts) {
    GN_REQUIRE(std::ranges::count(names, name), "--trips: the step has no loop '", name, "'.",
               DidYouMean(name, names));
  }
  return OkStatus();
}

double ExamplesPerSecond(const Prediction& prediction, int64_t batch, int replicas) {
  return prediction.micros > 0 ? static_cast<double>(batch) * replicas * 1e6 / prediction.micros
                               : 0;
}

Json Outline(const VirtualCluster& cluster, int64_t batch, int replicas) {
  const Prediction& prediction = cluster.prediction();
  return {{"device", cluster.machine().name},
          {"batch", batch},
          {"replicas", replicas},
          {"step_time_us",
           {{"median", prediction.micros},
            {"low", prediction.low_micros},
            {"high", prediction.high_micros}}},
          {"examples_per_second", ExamplesPerSecond(prediction, batch, replicas)},
          {"peak_memory_bytes", SaturatedCount(prediction.PeakBytes())},
          {"fits", prediction.CheckFits().ok()},
          {"bound", Str(NameOf(prediction.bound))},
          {"guessed_share", prediction.guessed_share},
          {"gradient_bytes", SaturatedCount(prediction.gradient_bytes)}};
}

void AddDevicesAndLoops(const VirtualCluster& cluster, Answer& answer) {
  const Prediction& prediction = cluster.prediction();
  Table devices({"device", ">busy", ">peak memory", ">of"});
  Table live({">live at the peak", "device", "tensor"});
  Json& device_list = answer.json["devices"] = Json::array();
  for (const Prediction::DeviceUse& device : prediction.devices) {
    if (device.memory.bytes == 0) continue;
    devices.Add({device.name, FormatShare(device.busy_micros, prediction.micros),
                 FormatBytes(device.memory.bytes), FormatBytes(device.capacity_bytes)});
    Json tensors = Json::array();
    for (const MemoryPeak::Live& tensor : device.memory.largest) {
      if (tensors.size() < kLiveTensorsShown) {
        live.Add({FormatBytes(tensor.bytes), device.name, tensor.name});
      }
      tensors.push_back({{"name", tensor.name}, {"bytes", SaturatedCount(tensor.bytes)}});
    }
    device_list.push_back({{"name", device.name},
                           {"busy_us", device.busy_micros},
                           {"peak_memory_bytes", SaturatedCount(device.memory.bytes)},
                           {"persistent_bytes", SaturatedCount(device.memory.persistent_bytes)},
                           {"live_at_peak", tensors}});
  }
  Table loops({">trips", "", "loop"});
  Json& loop_list = answer.json["loops"] = Json::array();
  for (const Workload::Loop& loop : cluster.workload().loops) {
    loops.Add({Str(loop.trips), loop.is_guess ? "guessed" : "known", loop.name});
    loop_list.push_back({{"name", loop.name}, {"trips", loop.trips}, {"guessed", loop.is_guess}});
  }
  answer.text += devices.ToLines() + live.ToLines() + loops.ToLines();
}

StatusOr<Answer> SimulateOne(const Flags& flags, const std::string& device, int replicas) {
  GN_ASSIGN_OR_RETURN(const auto cluster, MakeCluster(flags, device, replicas));
  GN_ASSIGN_OR_RETURN(const Subject subject, LoadSubject(flags.model, flags));
  const GrapplerItem& item = subject.built.item;
  GN_ASSIGN_OR_RETURN(Measurement measurement,
                      Measure(*cluster, item, {.steps = 1, .traced_steps = 1}));
  GN_RETURN_IF_ERROR(CheckLoopNames(flags.simulation, cluster->workload()));
  const Prediction& prediction = cluster->prediction();
  measurement.step_micros = {prediction.micros, prediction.low_micros, prediction.high_micros};

  Answer answer = BeginAnswer(subject.built);
  answer.json.update(Outline(*cluster, BatchOf(item), replicas));
  const std::string& fitted_to = cluster->machine().devices[0].profile->fitted_to();
  answer.text += Lines("Predicted for ", cluster->machine().name,
                       fitted_to.empty() ? ", from its data sheet alone" : ", fitted to ",
                       fitted_to, ":\nBound by     ", NameOf(prediction.bound), "\nGuessed      ",
                       FormatShare(prediction.guessed_share, 1), " of the nodes' time\n");
  if (replicas > 1) {
    answer.text += Lines("Gradients    ", FormatBytes(prediction.gradient_bytes), " from each of ",
                         replicas, " replicas\n");
  }
  GN_RETURN_IF_ERROR(AddMeasurement(measurement, flags, answer));
  AddDevicesAndLoops(*cluster, answer);
  return answer;
}

StatusOr<Answer> Sweep(const Flags& flags, const std::vector<std::string>& devices,
                       const std::vector<int64_t>& batches) {
  GN_REQUIRE(flags.trace.empty() && flags.save_costs.empty(),
             "--trace and --save-costs take one device, batch size and number of replicas");
  Answer answer;
  Json rows = Json::array();
  Table table({"device", ">batch", ">replicas", ">step time", ">examples/s", ">memory", "fits",
               "bound by", ">guessed"});
  for (const int64_t batch : batches) {
    Flags one = flags;
    one.batch = batch;
    GN_ASSIGN_OR_RETURN(const Subject subject, LoadSubject(flags.model, one));
    const GrapplerItem& item = subject.built.item;
    if (rows.empty()) answer = BeginAnswer(subject.built);
    for (const std::string& device : devices) {
      for (const int replicas : flags.simulation.replicas) {
        ShowProgress(Str("simulating ", device, " at batch ", BatchOf(item)));
        GN_ASSIGN_OR_RETURN(const auto cluster, MakeCluster(flags, device, replicas));
        GN_RETURN_IF_ERROR(cluster->Initialize(item));
        GN_RETURN_IF_ERROR(cluster->Prepare(item.module, item.feeds, item.fetches));
        GN_RETURN_IF_ERROR(CheckLoopNames(flags.simulation, cluster->workload()));
        const Prediction& prediction = cluster->prediction();
        rows.push_back(Outline(*cluster, BatchOf(item), replicas));
        table.Add({cluster->machine().name, Str(BatchOf(item)), Str(replicas),
                   FormatMicros(prediction.micros),
                   FormatCount(ExamplesPerSecond(prediction, BatchOf(item), replicas)),
                   FormatBytes(prediction.PeakBytes()), prediction.CheckFits().ok() ? "yes" : "no",
                   Str(NameOf(prediction.bound)), FormatShare(prediction.guessed_share, 1)});
      }
    }
  }
  answer.json["rows"] = std::move(rows);
  answer.text += table.ToLines(/*after_blank_line=*/false);
  return answer;
}

}  // namespace

StatusOr<Machine> MachineOf(const std::string& device) {
  const std::string kind = absl::AsciiStrToLower(device);
  return Machine::Load(kind == "cpu" ? "epyc-7763" : kind == "gpu" ? "h100" : device);
}

StatusOr<std::unique_ptr<Cluster>> MakeVirtualCluster(const Flags& flags) {
  return MakeCluster(flags, flags.device, flags.simulation.replicas[0]);
}

StatusOr<Answer> SimulateCommand(const Flags& flags) {
  std::vector<std::string> devices = {flags.device};
  if (!PathExists(flags.device)) devices = absl::StrSplit(flags.device, ',');
  const SimulationFlags& given = flags.simulation;
  if (devices.size() == 1 && given.batches.empty() && given.replicas.size() == 1) {
    return SimulateOne(flags, devices[0], given.replicas[0]);
  }
  return Sweep(flags, devices, given.batches.empty() ? std::vector{flags.batch} : given.batches);
}

StatusOr<Answer> CalibrateCommand(const Flags& flags) {
  CalibrateOptions options{.progress = ShowProgress};
  const bool is_gpu = absl::AsciiStrToLower(flags.device) == "gpu";
  options.seconds = flags.budget.value_or(is_gpu ? kGpuCalibrationSeconds : options.seconds);
  const ClusterFactory factory = [&flags] { return MakeLocalCluster(flags); };
  GN_ASSIGN_OR_RETURN(const Calibration calibration,
                      is_gpu ? CalibrateGpu(factory, flags.simulation.gpu_math == "tf32", options)
                             : Calibrate(factory, options));
  const proto::DeviceProfile& profile = calibration.profile;
  GN_RETURN_IF_ERROR(WriteFileAtomically(flags.output, ProfileText(profile)));

  Answer answer;
  const double gflops = profile.arithmetic(0).vector_gflops();
  const double bandwidth = profile.memory().gigabytes_per_second();
  answer.json = {{"file", AbsolutePath(flags.output)},
                 {"threads", profile.cores()},
                 {"gflops", gflops},
                 {"memory_gigabytes_per_second", bandwidth},
                 {"graphs", calibration.graphs},
                 {"kernels", calibration.kernels},
                 {"error", profile.error()}};
  answer.text = Lines("Wrote ", flags.output, ": ", profile.name(), " with ", profile.cores(),
                      is_gpu ? " multiprocessors" : " threads", ", fitted to ", profile.fitted_to(),
                      ".\nArithmetic  up to ", gflops, " GFLOP/s\nMemory      ", bandwidth,
                      " GB/s\nError       ", FormatShare(profile.error(), 1),
                      " or less on nine in ten held-out graphs\n");
  return answer;
}

}  // namespace grapnel
