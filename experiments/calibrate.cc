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
#include "experiments/microbenchmarks.h"
#include "experiments/step_timing.h"

namespace grapnel {
namespace {

using proto::DeviceProfile;

// Its kernel models are where the fit starts.
constexpr absl::string_view kStartingDevice = "epyc-7763";

constexpr double kTimedMicros = 10'000;
// Its threads sleep and wake, and so feel each neighbour on the host for a tenth of a second.
constexpr double kTimedMicrosInTensorFlow = 120'000;
constexpr int kProbeSteps = 3;
constexpr double kLeastError = 0.01;
constexpr int kOverheadNodes = 500;
constexpr int kOverheadTargets = 41;
constexpr double kTwinMebibytes = 1 << 20;
constexpr double kLargestFootprint = 384 * kMebibyte;
constexpr int64_t kEvictingBytes = 64 << 20;
constexpr int64_t kFlushingBytes = 240 << 20;
// Bandwidths within this factor of each other are one level of the hierarchy.
constexpr double kSameLevel = 1.2;

// The machine's own figures are the best of so many tries, far apart, at its usual speed.
constexpr size_t kSurveys = 5;
constexpr int kOverheadTries = 3;
constexpr size_t kHeldOutOneIn = 5;

// One round. Those that are listed more often are quick, or decide more of a usual model's time.
using enum BenchmarkFamily;
constexpr BenchmarkFamily kRound[] = {
    kConvolutions, kMatMuls,   kDepthwise,  kStreaming,    kSmallOps,  kRecurrence, kGradients,
    kMatrixVector, kLookups,   kSmallMatMuls, kAttention, kRecurrence, kConvolutions, kLookups,
    kMatMuls, kDepthwise, kRecurrence, kMatrixVector, kAttention, kGradients, kStreaming, kSmallMatMuls,
    kConvolutions};


double Rounded(double value) {
  const double unit = std::pow(10, 2 - std::floor(std::log10(value)));
  return unit >= 1 ? std::round(value * unit) / unit : std::round(value);
}

struct Survey {
  std::map<double, double, std::greater<>> bandwidths;  // By footprint.
  double micros_together = 1, micros_alone = 1;  // Of the speed probe, on all threads and on one.
  size_t gap = 0;                                // In the DriftLog.
};

class Calibrator {
 public:
  Calibrator(const ClusterFactory& factory, const CalibrateOptions& options)
      : factory_(factory), options_(options) {}

  StatusOr<Calibration> Run() {
    GN_RETURN_IF_ERROR(Describe());
    const int64_t start = NowNanos();
    for (const StatusOr<GrapplerItem>& probe : {MakeSpeedProbe(), MakeHandoverProbe()}) {
      GN_RETURN_IF_ERROR(probe.status());
      GN_ASSIGN_OR_RETURN(probes_.emplace_back(), StartCluster(own(), *probe, PassSettings()));
    }
    GN_RETURN_IF_ERROR(MeasureOverheads());
    GN_RETURN_IF_ERROR(Probe().status());
    for (size_t i = 0; i < std::size(kRound) || SecondsSince(start) < options_.seconds; ++i) {
      const double next_survey = options_.seconds * static_cast<double>(surveys_.size()) / kSurveys;
      bool is_due = options_.seconds > 0 && surveys_.size() < kSurveys &&
                          SecondsSince(start) > next_survey;
      if (i == 0 || is_due) GN_RETURN_IF_ERROR(SurveyMachine());
      Report(Str("timing microbenchmark ", i + 1));
      GN_RETURN_IF_ERROR(SampleMicrobenchmark(i));
    }
    Report("fitting");
    SetMachineFigures();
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
      GN_RETURN_IF_ERROR(Sample(item, passes));
      is_held_out_.push_back(index % kHeldOutOneIn == kHeldOutOneIn - 1);
      GN_ASSIGN_OR_RETURN(gaps_.emplace_back(), Probe());
    }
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

  // To the graphs that ran while the machine had its usual speed. Any graph may judge the fit.
  Calibration Fit() const {
    const std::vector<bool> is_calm = drift_.CalmGaps();
    std::vector<TimedGraph> all, shown, held_out;
    int64_t kernels = 0;
    for (size_t i = 0; i < graphs_.size(); ++i) {
      if (is_held_out_[i]) held_out.push_back(graphs_[i]);
      if (!is_calm[gaps_[i]]) continue;
      all.push_back(graphs_[i]);
      if (!is_held_out_[i]) shown.push_back(graphs_[i]);
      kernels += std::ssize(graphs_[i].samples);
    }
    auto trial = std::async(FitCpu, std::cref(profile_), std::move(shown));
    Calibration result{FitCpu(profile_, all), static_cast<int>(all.size()), kernels, runtime_};
    const DeviceProfile unaware = trial.get();
    std::vector<double> errors;
    errors.reserve(held_out.size());
    for (const TimedGraph& graph : held_out)
      errors.push_back(Discrepancy(PredictedShare(graph, unaware), 1));
    const double drift = drift_.Drift();
    if (drift >= kLeastError / 10) result.profile.set_drift(Rounded(drift));
    // Without a graph to judge by, the starting profile's stands.
    if (!errors.empty())
      result.profile.set_error(Rounded(std::max(NineInTen(std::move(errors)), kLeastError)));
    result.profile.set_fitted_to(
        Str(result.kernels, " kernels in ", result.graphs, " microbenchmark graphs"));
    return result;
  }

  void Report(const std::string& activity) const {
    if (options_.progress) options_.progress(activity);
  }

  StatusOr<StepTiming> Time(Cluster& cluster) const {
    const bool is_own = cluster.runtime().name != "tensorflow";
    return TimeStep(cluster, is_own ? kTimedMicros : kTimedMicrosInTensorFlow);
  }

  StatusOr<StepTiming> TimeItem(const ClusterFactory& factory, const StatusOr<GrapplerItem>& item,
                                const PassSettings& passes = {}) const {
    GN_RETURN_IF_ERROR(item.status());
    GN_ASSIGN_OR_RETURN(const auto cluster, StartCluster(factory, *item, passes));
    return Time(*cluster);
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
          Rounded(std::clamp(target, kLeastMicros, step / 3 + kLeastMicros)));
      step -= 2 * profile_.call_tensor_us();
    } else {
      tracing_micros_ = std::max(tracing_micros_, 0.0);
    }
    profile_.set_step_us(Rounded(std::max(step, kLeastMicros)));
    return OkStatus();
  }

  Status SurveyMachine() {
    Report("timing memory");
    Survey& survey = surveys_.emplace_back();
    for (double footprint = kLargestFootprint; footprint > kMebibyte / 4; footprint /= 2) {
      const int count = static_cast<int>(std::clamp(kLargestFootprint / 2 / footprint, 1.0, 32.0));
      const auto elements = static_cast<int64_t>(footprint / 3 / sizeof(float));
      GN_ASSIGN_OR_RETURN(const StepTiming timing, TimeItem(own(), MakeAdditions(elements, count)));
      survey.bandwidths[footprint] = footprint * count / timing.step_micros / 1e3;
    }
    if (profile_.cores() > 1) {
      const ClusterFactory one_thread = [&]() -> StatusOr<std::unique_ptr<Cluster>> {
        GN_ASSIGN_OR_RETURN(std::unique_ptr<Cluster> cluster, factory_());
        cluster->SetNumIntraOpThreads(1);
        return cluster;
      };
      GN_ASSIGN_OR_RETURN(const GrapplerItem probe, MakeSpeedProbe());
      // Kept, since TensorFlow takes a process of its own for it.
      if (!alone_) {
        GN_ASSIGN_OR_RETURN(alone_, StartCluster(one_thread, probe, PassSettings()));
      }
      GN_ASSIGN_OR_RETURN(const StepTiming together, TimeItem(factory_, probe));
      GN_ASSIGN_OR_RETURN(const StepTiming alone, Time(*alone_));
      survey.micros_together = together.step_micros;
      survey.micros_alone = alone.step_micros;
    }
    GN_ASSIGN_OR_RETURN(survey.gap, Probe());
    return OkStatus();
  }

  void SetMachineFigures() {
    const std::vector<bool> is_calm = drift_.CalmGaps();
    const auto is_disturbed = [&](const Survey& survey) { return !is_calm[survey.gap]; };
    if (!std::ranges::all_of(surveys_, is_disturbed)) std::erase_if(surveys_, is_disturbed);
    Survey best = surveys_[0];
    for (const Survey& survey : surveys_) {
      for (const auto& [footprint, bandwidth] : survey.bandwidths)
        best.bandwidths[footprint] = std::max(best.bandwidths[footprint], bandwidth);
      best.micros_together = std::min(best.micros_together, survey.micros_together);
      best.micros_alone = std::min(best.micros_alone, survey.micros_alone);
    }
    SetMemoryLevels(best);
    if (profile_.cores() == 1) return;
    const double gain = (best.micros_alone / best.micros_together - 1) / (profile_.cores() - 1);
    profile_.set_parallel_efficiency(Rounded(std::clamp(gain, 0.01, 1.0)));
  }

  // The levels are what the kernels see, which in a virtual machine is not what the CPU reports.
  void SetMemoryLevels(const Survey& survey) {
    std::vector<DeviceProfile::MemoryLevel> levels;  // Largest first.
    for (const auto& [footprint, bandwidth] : survey.bandwidths) {
      if (!levels.empty() && bandwidth < kSameLevel * levels.back().gigabytes_per_second())
        continue;
      // This footprint is wholly cached at this speed, and twice it is not.
      levels.emplace_back().set_mebibytes(footprint * 1.75 / kMebibyte);
      levels.back().set_gigabytes_per_second(Rounded(bandwidth));
    }
    profile_.mutable_memory()->set_gigabytes_per_second(levels[0].gigabytes_per_second());
    profile_.mutable_caches()->Assign(levels.rbegin(), levels.rend() - 1);
  }

  // A virtual cluster rewrites the graph alike, and says what each of its nodes does.
  Status Sample(const GrapplerItem& item, const PassSettings& passes) {
    GN_ASSIGN_OR_RETURN(const StepTiming timing, TimeItem(factory_, item, passes));
    VirtualCluster twin(starting_machine_);
    twin.SetPasses(passes);
    GN_RETURN_IF_ERROR(twin.Provision());
    GN_RETURN_IF_ERROR(twin.Prepare(item.module, item.feeds, item.fetches));
    const auto tensors = static_cast<double>(item.feeds.size() + item.fetches.size());
    const StepOverheads overheads{profile_.step_us() + tensors * profile_.call_tensor_us(),
                                  tracing_micros_};
    TimedGraph& graph = graphs_.emplace_back(SampleKernels(twin.workload(), timing, overheads));
    for (KernelSample& sample : graph.samples)
      sample.call.op = *op_names_.emplace(sample.call.op).first;
    if (!is_tensorflow()) NotePackings(twin.workload(), timing);
    return OkStatus();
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
  std::unique_ptr<Cluster> alone_;  // The speed probe on one thread.
  DriftLog drift_;                  // Around each graph and survey.
  std::vector<Survey> surveys_;
  std::map<BenchmarkFamily, size_t> turns_;
  std::vector<TimedGraph> graphs_;
  std::vector<bool> is_held_out_;  // By graph.
  std::vector<size_t> gaps_;  // Likewise, in the DriftLog.
  // By op, window and stride: what each kernel kept, over the size of its weights.
  std::map<std::tuple<std::string, double, double>, std::vector<double>> packed_;
  std::set<std::string> op_names_;  // The samples outlive their graphs.
};

}  // namespace

StatusOr<Calibration> Calibrate(const ClusterFactory& factory, const CalibrateOptions& options) {
  return Calibrator(factory, options).Run();
}

}  // namespace grapnel
