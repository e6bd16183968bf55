#include "experiments/calibrate.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <limits>
#include <set>

#include "base/clock.h"
#include "base/statistics.h"
#include "clusters/virtual_cluster.h"
#include "costs/cpu_fit.h"
#include "experiments/drift.h"
#include "experiments/machine_survey.h"
#include "experiments/microbenchmarks.h"
#include "experiments/step_timing.h"

namespace grapnel {
namespace {

using proto::DeviceProfile;

// Its kernel models are where the fit starts.
constexpr absl::string_view kStartingDevice = "epyc-7763";

constexpr int kProbeSteps = 3;
constexpr double kLeastError = 0.01;
constexpr int kOverheadNodes = 500;
constexpr int kOverheadTargets = 41;
constexpr double kTwinMebibytes = 1 << 20;
constexpr int64_t kEvictingBytes = 64 << 20;
constexpr int64_t kFlushingBytes = 240 << 20;

// The machine's own figures are the best of so many tries, far apart, at its usual speed.
constexpr size_t kSurveys = 5;
constexpr int kOverheadTries = 3;
constexpr size_t kHeldOutOneIn = 5;
constexpr size_t kMostSlowdowns = 1000;

// One round. Those that are listed more often are quick, or decide more of a usual model's time.
using enum BenchmarkFamily;
constexpr BenchmarkFamily kRound[] = {
    kConvolutions, kMatMuls,      kDepthwise, kStreaming,    kSmallOps,    kRecurrence,
    kGradients,    kMatrixVector, kLookups,   kSmallMatMuls, kAttention,   kRecurrence,
    kConvolutions, kLookups,      kMatMuls,   kDepthwise,    kRecurrence,  kMatrixVector,
    kAttention,    kGradients,    kStreaming, kSmallMatMuls, kConvolutions};

struct SampledGraph {
  TimedGraph graph;
  size_t gap = 0;  // In the DriftLog.
  bool is_held_out = false;
};

class Calibrator {
 public:
  Calibrator(const ClusterFactory& factory, const CalibrateOptions& options)
      : factory_(factory), options_(options) {}

  StatusOr<Calibration> Run() {
    GN_RETURN_IF_ERROR(Describe());
    const int64_t start = NowNanos();
    GN_RETURN_IF_ERROR(StartProbe(factory_, MakeSpeedProbe()));
    GN_RETURN_IF_ERROR(StartProbe(own(), MakeHandoverProbe()));
    GN_RETURN_IF_ERROR(MeasureOverheads());
    GN_RETURN_IF_ERROR(Probe().status());
    MachineSurveyor surveyor(factory_, own());
    for (size_t i = 0; i < std::size(kRound) || SecondsSince(start) < options_.seconds; ++i) {
      const double next_survey = options_.seconds * static_cast<double>(surveys_.size()) / kSurveys;
      if (i % std::size(kRound) == 0 && SecondsSince(start) >= next_survey) {
        Report("timing memory");
        GN_ASSIGN_OR_RETURN(MachineSurvey survey, surveyor.Survey(profile_.cores()));
        GN_ASSIGN_OR_RETURN(const size_t gap, Probe());
        surveys_[gap] = std::move(survey);
      }
      Report(Str("timing microbenchmark ", i + 1));
      GN_RETURN_IF_ERROR(SampleMicrobenchmark(i));
    }
    Report("fitting");
    SetMachineFigures(CalmSurveys(), profile_);
    SetPackings();
    return Fit();
  }

 private:
  bool is_tensorflow() const { return !profile_.tensorflow_kernels().empty(); }
  const ClusterFactory& own() const { return is_tensorflow() ? options_.own_runtime : factory_; }

  Status SampleMicrobenchmark(size_t index) {
    const BenchmarkFamily family = kRound[index % std::size(kRound)];
    const size_t turn = turns_[family]++;
    const bool multiplies =
        family == kConvolutions || family == kMatMuls || family == kMatrixVector;
    // Weights come from the caches, from the last of them, or from main memory.
    const bool has_weights = multiplies || family == kGradients || family == kStreaming;
    const size_t distance = !has_weights ? 0 : (turn + (family == kMatrixVector ? 2 : 0)) % 4;
    const bool flushes = distance == 3 || (family == kMatrixVector && distance == 2);
    // Only constants make a plan stream its weights, and TensorFlow streams none.
    const bool evicts = flushes ? !is_tensorflow() : distance == 1;
    if (flushes && !flushing_.valid()) flushing_ = MakeFlushingMatrix(kFlushingBytes);
    const BenchmarkOptions options{
        .evicting_bytes = !evicts ? 0 : kEvictingBytes / (flushes ? 3 : 1),
        .flushing = flushes ? flushing_ : Tensor(),
        .is_for_tensorflow = is_tensorflow()};
    std::vector<PassSettings> settings = {PassSettings(), PassSettings::Default()};
    if (!is_tensorflow() && (family == kAttention || (multiplies && turn % 3 != 1))) {
      const bool is_bf16 = family != kAttention && turn % 3 == 2;
      GN_ASSIGN_OR_RETURN(settings.emplace_back(),
                          PassSettings::Parse(is_bf16 ? "default,+bf16" : "default,+int8"));
    }
    for (const PassSettings& passes : settings) {
      GN_ASSIGN_OR_RETURN(const GrapplerItem item,
                          MakeMicrobenchmark(family, graphs_.size(), options));
      GN_ASSIGN_OR_RETURN(TimedGraph graph, Sample(item, passes));
      GN_ASSIGN_OR_RETURN(const size_t gap, Probe());
      graphs_.push_back({std::move(graph), gap, index % kHeldOutOneIn == kHeldOutOneIn - 1});
    }
    return OkStatus();
  }

  Status StartProbe(const ClusterFactory& factory, const StatusOr<GrapplerItem>& item) {
    GN_RETURN_IF_ERROR(item.status());
    GN_ASSIGN_OR_RETURN(probes_.emplace_back(), StartCluster(factory, *item, PassSettings()));
    return OkStatus();
  }

  // Gives the gap in the DriftLog that it ends.
  StatusOr<size_t> Probe() {
    std::vector<double> micros;
    for (const std::unique_ptr<Cluster>& probe : probes_) {
      GN_RETURN_IF_ERROR(probe->Step(nullptr).status());
      GN_ASSIGN_OR_RETURN(std::vector<double> steps, probe->TimeSteps(kProbeSteps));
      micros.push_back(std::max(Median(std::move(steps)), kLeastMicros));
    }
    drift_.Add(std::move(micros));
    return std::max<size_t>(drift_.size(), 2) - 2;
  }

  // To the graphs that ran while the machine had its usual speed. All the others judge the fit too,
  // since a disturbance that was seen for a while may be there when a prediction is used.
  Calibration Fit() const {
    const std::vector<bool> is_calm = drift_.CalmGaps();
    std::vector<TimedGraph> all, shown, held_out;
    int64_t kernels = 0;
    for (const auto& [graph, gap, is_held_out] : graphs_) {
      (is_held_out || !is_calm[gap] ? held_out : shown).push_back(graph);
      if (!is_calm[gap]) continue;
      all.push_back(graph);
      kernels += std::ssize(graph.samples);
    }
    auto trial = std::async(FitCpu, std::cref(profile_), std::move(shown));
    Calibration result{FitCpu(profile_, all), static_cast<int>(all.size()), kernels, runtime_};
    const DeviceProfile unaware = trial.get();
    std::vector<double> errors;
    errors.reserve(held_out.size());
    for (const TimedGraph& graph : held_out)
      errors.push_back(Discrepancy(PredictedShare(graph, unaware), 1));
    const double drift = drift_.Drift();
    if (drift >= kLeastError / 10) result.profile.set_drift(ThreeDigits(drift));
    for (const double slowdown : drift_.Slowdowns(kMostSlowdowns))
      result.profile.add_slowdowns(ThreeDigits(slowdown));
    // Without a graph to judge by, the starting profile's stands.
    if (!errors.empty())
      result.profile.set_error(ThreeDigits(std::max(NineInTen(std::move(errors)), kLeastError)));
    result.profile.set_fitted_to(
        Str(result.kernels, " kernels in ", result.graphs, " microbenchmark graphs"));
    return result;
  }

  void Report(const std::string& activity) const {
    if (options_.progress) options_.progress(activity);
  }

  Status Describe() {
    GN_ASSIGN_OR_RETURN(const auto cluster, factory_());
    const proto::DeviceProperties& cpu = cluster->GetDevices().begin()->second;
    GN_ASSIGN_OR_RETURN(profile_, CatalogProfile(kStartingDevice));
    runtime_ = cluster->runtime();
    if (runtime_.name == "tensorflow") {
      GN_REQUIRE(options_.own_runtime, "calibrating TensorFlow needs grapnel's own runtime too");
      profile_.set_tensorflow_kernels(runtime_.ToString());
    }
    profile_.set_name(cpu.model().empty() ? "this machine" : cpu.model());
    profile_.set_source("grapnel calibrate");
    profile_.set_cores(static_cast<int32_t>(cpu.num_cores()));
    if (cpu.frequency() > 0) profile_.set_clock_ghz(static_cast<double>(cpu.frequency()) / 1e3);
    profile_.mutable_memory()->set_name("main memory");
    profile_.mutable_memory()->set_mebibytes(
        std::round(static_cast<double>(cpu.memory_size()) / kMebibyte));
    // The twins must hold any microbenchmark, and use as many threads.
    DeviceProfile roomy = profile_;
    roomy.mutable_memory()->set_mebibytes(kTwinMebibytes);
    return starting_machine_.AddDevices(roomy);
  }

  // What a step costs by itself and for each target, and what tracing adds to a node.
  Status MeasureOverheads() {
    const auto least_of = [&](int nodes, int targets) -> StatusOr<StepTiming> {
      StepTiming least{std::numeric_limits<double>::infinity()};
      for (int i = 0; i < kOverheadTries; ++i) {
        GN_ASSIGN_OR_RETURN(StepTiming timing, TimeItem(factory_, MakeScalarChain(nodes, targets)));
        if (timing.step_micros < least.step_micros) least = std::move(timing);
      }
      return least;
    };
    GN_ASSIGN_OR_RETURN(const StepTiming one, least_of(1, 1));
    GN_ASSIGN_OR_RETURN(const StepTiming many, least_of(kOverheadNodes, 1));
    const double each = std::max(many.step_micros - one.step_micros, 0.0) / (kOverheadNodes - 1);
    std::vector<double> traced;
    for (const auto& [name, node] : many.nodes) traced.push_back(node.micros);
    // Less than nothing where a trace leaves out the executor's own time.
    tracing_micros_ = Median(std::move(traced)) - each;
    double step = one.step_micros - each;
    if (is_tensorflow()) {
      GN_ASSIGN_OR_RETURN(const StepTiming named, least_of(kOverheadTargets, kOverheadTargets));
      const double target = (named.step_micros - one.step_micros) / (kOverheadTargets - 1) - each;
      profile_.set_call_tensor_us(
          ThreeDigits(std::clamp(target, kLeastMicros, step / 3 + kLeastMicros)));
      step -= 2 * profile_.call_tensor_us();
    } else {
      tracing_micros_ = std::max(tracing_micros_, 0.0);
    }
    profile_.set_step_us(ThreeDigits(std::max(step, kLeastMicros)));
    return OkStatus();
  }

  std::vector<MachineSurvey> CalmSurveys() const {
    const std::vector<bool> is_calm = drift_.CalmGaps();
    std::vector<MachineSurvey> all, calm;
    for (const auto& [gap, survey] : surveys_) {
      all.push_back(survey);
      if (is_calm[gap]) calm.push_back(survey);
    }
    return calm.empty() ? all : calm;
  }

  // A virtual cluster rewrites the graph alike, and says what each of its nodes does.
  StatusOr<TimedGraph> Sample(const GrapplerItem& item, const PassSettings& passes) {
    GN_ASSIGN_OR_RETURN(const StepTiming timing, TimeItem(factory_, item, passes));
    VirtualCluster twin(starting_machine_);
    twin.SetPasses(passes);
    GN_RETURN_IF_ERROR(twin.Provision());
    GN_RETURN_IF_ERROR(twin.Prepare(item.module, item.feeds, item.fetches));
    const auto tensors = static_cast<double>(item.feeds.size() + item.fetches.size());
    const StepOverheads overheads{profile_.step_us() + tensors * profile_.call_tensor_us(),
                                  tracing_micros_};
    TimedGraph graph = SampleKernels(twin.workload(), timing, overheads);
    for (KernelSample& sample : graph.samples)
      sample.call.op = *op_names_.emplace(sample.call.op).first;
    if (!is_tensorflow()) NotePackings(twin.workload(), timing);
    return graph;
  }

  void NotePackings(const Workload& workload, const StepTiming& timing) {
    const std::vector<KernelCall> calls = DescribeKernels(workload);
    for (size_t i = 0; i < calls.size(); ++i) {
      const KernelCall& call = calls[i];
      const auto node = timing.nodes.find(workload.ops[i].name);
      if (node == timing.nodes.end() || !call.is_gemm() || call.weight_bytes == 0) continue;
      packed_[{std::string(call.op), call.work.window, call.work.stride}].push_back(
          static_cast<double>(node->second.kept_bytes) / call.packed_weight_bytes());
    }
  }

  // Ahead of the starting profile's, which serve for what was not seen.
  void SetPackings() {
    const auto defaults = profile_.packings();
    profile_.clear_packings();
    if (is_tensorflow()) {
      // oneDNN keeps a convolution's constant filter in its own layout.
      DeviceProfile::Packing& filters = *profile_.add_packings();
      filters.set_op("Conv2D");
      filters.set_size(1);
      return;
    }
    for (const auto& [key, sizes] : packed_) {
      DeviceProfile::Packing& packing = *profile_.add_packings();
      packing.set_op(std::get<0>(key));
      packing.set_window(static_cast<int32_t>(std::get<1>(key)));
      packing.set_stride(static_cast<int32_t>(std::get<2>(key)));
      packing.set_size(std::round(Median(sizes) * 100) / 100);
    }
    profile_.mutable_packings()->MergeFrom(defaults);
  }

  const ClusterFactory& factory_;
  const CalibrateOptions& options_;
  DeviceProfile profile_;
  Machine starting_machine_;
  double tracing_micros_ = 0;
  RuntimeInfo runtime_;
  Tensor flushing_;
  std::vector<std::unique_ptr<Cluster>> probes_;
  DriftLog drift_;                           // Around each graph and survey.
  std::map<size_t, MachineSurvey> surveys_;  // By their gaps in it.
  std::map<BenchmarkFamily, size_t> turns_;
  std::vector<SampledGraph> graphs_;
  // By op, window and stride: what each kernel kept, over the size of its weights.
  std::map<std::tuple<std::string, double, double>, std::vector<double>> packed_;
  std::set<std::string> op_names_;  // The samples outlive their graphs.
};

}  // namespace

StatusOr<Calibration> Calibrate(const ClusterFactory& factory, const CalibrateOptions& options) {
  return Calibrator(factory, options).Run();
}

}  // namespace grapnel
