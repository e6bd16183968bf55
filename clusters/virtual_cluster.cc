#include "clusters/virtual_cluster.h"

#include <algorithm>
#include <set>

#include "base/convert.h"
#include "base/deadline.h"
#include "costs/predicted_profile.h"
#include "costs/tensorflow_costs.h"
#include "engine/as_grappler.h"
#include "engine/compile.h"
#include "engine/cpu_evaluator.h"
#include "engine/plan_launches.h"
#include "engine/streamed_matmuls.h"
#include "proto/device.pb.h"

namespace grapnel {
namespace {

constexpr double kMaxStandInBytes = 1 << 30;

proto::DeviceProperties PropertiesOf(const Machine::Device& device) {
  const proto::DeviceProfile& profile = *device.profile;
  proto::DeviceProperties properties;
  properties.set_type(proto::DeviceProfile::Type_Name(profile.type()));
  properties.set_model(profile.name());
  properties.set_num_cores(profile.cores());
  properties.set_frequency(SaturatedCount(profile.clock_ghz() * 1e3));
  properties.set_memory_size(SaturatedCount(device.memory_bytes()));
  properties.set_bandwidth(SaturatedCount(profile.memory().gigabytes_per_second() * 1e6));  // kB/s
  return properties;
}

// No init op runs here, yet the passes should treat the weights that a step only reads as a real
// session's do: as constants. These values are positive and random, so no rule sees more. They have
// as many bits as the checkpoint's, since a matmul's time depends on that.
StatusOr<std::map<std::string, Tensor>> StandInWeights(const GrapplerItem& item, int bits) {
  GN_ASSIGN_OR_RETURN(const std::vector<std::string> names, ReadOnlyVariables(item));
  // So many bits of `state` are a float16's fraction.
  const uint32_t kept = bits == 16 ? ~0U << 22 : ~0U;
  std::map<std::string, Tensor> values;
  double bytes = 0;
  uint32_t state = 1;
  for (const std::string& name : names) {
    const Attrs& attrs = item.module.graph.node(item.module.graph.Find(name)).attrs;
    const PartialShape& shape = attrs["shape"].shape();
    const double size = static_cast<double>(shape.num_elements()) * sizeof(float);
    if (!IsFloating(attrs["dtype"].type()) || size < 0 || bytes + size > kMaxStandInBytes) continue;
    bytes += size;
    GN_ASSIGN_OR_RETURN(Tensor value, Tensor::Allocate(DType::kFloat, shape.dims()));
    std::generate_n(value.mutable_data<float>(), value.size(), [&] {
      state = state * 1664525 + 1013904223;
      return 0.25F + static_cast<float>(state & kept) * 0x1p-33F;
    });
    GN_ASSIGN_OR_RETURN(values[name], Convert(value, attrs["dtype"].type()));
  }
  return values;
}

// A session keeps the model as it was loaded, beside the weights that the passes made from it.
double UnreadConstantBytes(const Graph& loaded, const Workload& workload) {
  std::set<const Buffer*> counted;
  for (const Workload::Op& op : workload.ops)
    counted.insert(op.node->attrs["value"].tensor().buffer());
  double bytes = 0;
  for (const NodeId id : loaded.NodeIds()) {
    const Tensor& value = loaded.node(id).attrs["value"].tensor();
    if (counted.insert(value.buffer()).second) bytes += static_cast<double>(value.byte_size());
  }
  return bytes;
}

bool HasTf32(const proto::DeviceProfile& profile) {
  return std::ranges::any_of(profile.arithmetic(),
                             [](const auto& rates) { return rates.math() == kTf32; });
}

bool HasHugeTensor(const Workload& workload) {
  const auto is_huge = [](const WorkContext::Port& port) { return port.elements() > INT32_MAX; };
  return std::ranges::any_of(workload.ops, [&](const Workload::Op& op) {
    return std::ranges::any_of(op.outputs, is_huge);
  });
}

}  // namespace

struct VirtualCluster::Prepared {
  GrapplerItem item;
  Machine machine;  // With the assumed host, if the step needs one.
  SimulationOptions simulation;
  Workload workload;
  Prediction prediction;
};

VirtualCluster::VirtualCluster(Machine machine, SimulationOptions simulation,
                               WorkloadOptions workload)
    : Cluster(/*timeout_seconds=*/0),
      machine_(std::move(machine)),
      simulation_options_(std::move(simulation)),
      workload_options_(std::move(workload)),
      is_tensorflow_(machine_.HasTpu() || HasTensorFlowKernels(machine_)),
      xla_(machine_.HasTpu()) {}

VirtualCluster::~VirtualCluster() = default;

RuntimeInfo VirtualCluster::runtime() const {
  if (!is_tensorflow_) return {};
  return {.name = "tensorflow", .settings = xla_ ? "XLA on" : "XLA off"};
}

Status VirtualCluster::PredictTensorFlow(bool xla) {
  GN_RETURN_IF_ERROR(CheckPredictsTensorFlow(machine_, xla));
  GN_REQUIRE(xla || !machine_.HasTpu(), "a TPU runs only what XLA compiles; leave out `xla`");
  is_tensorflow_ = true;
  xla_ = xla;
  return OkStatus();
}

Status VirtualCluster::Provision() {
  GN_REQUIRE(!machine_.devices.empty(), "a virtual cluster needs a device");
  const std::optional<Machine::Device>& source = simulation_options_.measured_on;
  const bool is_from_tensorflow = source && !source->profile->tensorflow_kernels().empty();
  GN_REQUIRE(!source || is_from_tensorflow == HasTensorFlowKernels(machine_),
             "`measured_on`: a CPU that was calibrated in TensorFlow is scaled only to or from ",
             "another such CPU");
  GN_REQUIRE(!is_tensorflow_ || !source || !source->is_host() || is_from_tensorflow,
             "`measured_on`: TensorFlow's times are scaled from a GPU or TPU, not from a CPU");
  for (const Machine::Device& device : machine_.devices) {
    devices_[device.name] = PropertiesOf(device);
  }
  return OkStatus();
}

Status VirtualCluster::Initialize(const GrapplerItem& item) {
  queue_runners_ = item.queue_runners;
  checkpoint_bits_ = StreamedBitsOfCheckpoint(item);
  return OkStatus();
}

Status VirtualCluster::Rewrite(GrapplerItem& item) {
  GN_ASSIGN_OR_RETURN(const PassSettings passes, Passes());
  optimize_report_ = {};
  if (passes.passes.empty()) return OkStatus();
  // TensorFlow gets the model as `optimize` writes it: for any shapes, and with its variables.
  const bool specializes = !is_tensorflow_ && Specializes(passes);
  CompileOptions options{
      .target = is_tensorflow_ ? Target(Target::kPortable, machine_) : Target::ToRunOn(machine_),
      .passes = passes,
      .costs = simulation_options_.measured,
      .fix_feed_shapes = specializes};
  if (specializes) {
    GN_ASSIGN_OR_RETURN(options.variable_values, StandInWeights(item, checkpoint_bits_));
  }
  GN_ASSIGN_OR_RETURN(optimize_report_, Compile(item, options));
  return OkStatus();
}

Status VirtualCluster::CheckPlacement(const Workload& workload) const {
  if (settings().session.allow_soft_placement) return OkStatus();
  for (const Workload::Op& op : workload.ops) {
    GN_REQUIRE(op.device.empty() || machine_.FindDevice(op.device), op.node->Describe(),
               " asks for device '", op.device,
               "', which this machine lacks, and soft placement is off");
  }
  return OkStatus();
}

Status VirtualCluster::PlanForGpu(Prepared& step) const {
  LaunchOptions options{.tf32 = step.simulation.cost.tf32 &&
                                HasTf32(*machine_.devices[machine_.DefaultDevice()].profile)};
  // The CPU takes over tensors that are too large for a GPU's kernels. Where the GPU could not
  // hold them either, that is the answer that its buyer needs.
  if (HasHugeTensor(step.workload)) {
    GN_ASSIGN_OR_RETURN(const Prediction whole,
                        Simulator(step.workload, machine_, step.simulation).Run());
    options.falls_back = whole.CheckFits().ok();
  }
  GN_ASSIGN_OR_RETURN(step.simulation.launches, PlanLaunches(step.workload, options));
  const auto needs_cpu = [](const PlannedOp& op) { return !op.why_on_cpu.empty(); };
  if (std::ranges::none_of(*step.simulation.launches, needs_cpu) ||
      std::ranges::any_of(machine_.devices, &Machine::Device::is_host)) {
    return OkStatus();
  }
  GN_ASSIGN_OR_RETURN(const Machine host, Machine::Load(kAssumedHost));
  step.machine.devices.push_back(host.devices[0]);
  return OkStatus();
}

Status VirtualCluster::Prepare(const Module& graph, const Feeds& feeds,
                               const std::vector<std::string>& fetches) {
  if (devices_.empty()) return FailedPrecondition("the cluster is not provisioned");
  prepared_.reset();
  peak_memory_.clear();
  auto prepared =
      std::make_unique<Prepared>(Prepared{GrapplerItem(graph), machine_, simulation_options_});
  prepared->item.feeds = feeds;
  prepared->item.fetches = fetches;
  prepared->item.queue_runners = queue_runners_;
  const CpuEvaluator evaluator;
  GN_RETURN_IF_ERROR(Rewrite(prepared->item));
  if (HasTensorFlowKernels(machine_)) GN_RETURN_IF_ERROR(SimplifyAsGrappler(prepared->item));

  WorkloadOptions counting = workload_options_;
  counting.evaluator = &evaluator;
  SimulationOptions& simulation = prepared->simulation;
  if (simulation.cost.threads == 0) simulation.cost.threads = settings().session.intra_op_threads;
  const ThreadDeadline deadline(timeout_seconds());
  GN_ASSIGN_OR_RETURN(prepared->workload, BuildWorkload(prepared->item, counting));
  GN_RETURN_IF_ERROR(CheckPlacement(prepared->workload));
  if (const Machine::Device& device = machine_.devices[machine_.DefaultDevice()];
      device.is_host() && !is_tensorflow_) {
    const int cores = device.profile->cores(), threads = simulation.cost.threads;
    GN_ASSIGN_OR_RETURN(const PassSettings passes, Passes());
    MarkStreamedWeights(threads > 0 ? std::min(threads, cores) : cores,
                        Specializes(passes) ? checkpoint_bits_ : 32, prepared->workload);
  }
  simulation.idle_host_bytes += UnreadConstantBytes(graph.graph, prepared->workload);
  if (is_tensorflow_) {
    GN_ASSIGN_OR_RETURN(simulation.runtime,
                        RunInTensorFlow(machine_, simulation.cost, xla_, prepared->workload));
  } else if (machine_.devices[machine_.DefaultDevice()].profile->type() ==
             proto::DeviceProfile::GPU) {
    GN_RETURN_IF_ERROR(PlanForGpu(*prepared));
  }
  GN_ASSIGN_OR_RETURN(prepared->prediction,
                      Simulator(prepared->workload, prepared->machine, simulation).Run());
  for (size_t i = 0; i < prepared->machine.devices.size(); ++i) {
    Prediction::DeviceUse& device = prepared->prediction.devices[i];
    if (i < machine_.devices.size()) {
      peak_memory_[device.name] = SaturatedCount(device.memory.bytes);
    } else {
      device.memory = {};
    }
  }
  prepared_ = std::move(prepared);
  return OkStatus();
}

StatusOr<StepResult> VirtualCluster::Step(proto::RunMetadata* metadata) {
  if (metadata) return TraceStepInto(*metadata);
  if (!prepared_) return FailedPrecondition("no step is prepared");
  GN_RETURN_IF_ERROR(prediction().CheckFits());
  return StepResult{prediction().micros};
}

StatusOr<StepResult> VirtualCluster::TraceStep(RunProfile& profile) {
  profile =
      prepared_ && DetailedStatsEnabled() ? ProfileOf(workload(), prediction()) : RunProfile();
  return Step(nullptr);
}

Status VirtualCluster::Shutdown() {
  prepared_.reset();
  devices_.clear();
  return OkStatus();
}

const Workload& VirtualCluster::workload() const { return prepared_->workload; }
const Prediction& VirtualCluster::prediction() const { return prepared_->prediction; }

const LaunchPlan* VirtualCluster::launches() const {
  return prepared_->simulation.launches ? &*prepared_->simulation.launches : nullptr;
}

StatusOr<Prediction> VirtualCluster::PredictOn(int threads) const {
  SimulationOptions simulation = prepared_->simulation;
  simulation.cost.threads = threads;
  return Simulator(prepared_->workload, prepared_->machine, simulation).Run();
}

}  // namespace grapnel
