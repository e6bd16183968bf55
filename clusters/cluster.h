// Somewhere that graphs run: a real machine, or a simulated one.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "costs/run_profile.h"
#include "grappler/item.h"
#include "grappler/step_function.h"
#include "optimizers/pipeline.h"
#include "proto/config.pb.h"
#include "proto/metadata.pb.h"
#include "session/settings.h"

namespace grapnel {

struct StepResult {
  // What a caller waits for, from inputs in host memory to outputs in host memory.
  double micros = 0;
  // One for each fetch, where a target's is invalid. Empty on a cluster that computes no values.
  std::vector<Tensor> outputs;
};

// Whose kernels a cluster runs or predicts.
struct RuntimeInfo {
  bool operator==(const RuntimeInfo&) const = default;
  // "TensorFlow 2.19.1 (a session, oneDNN on, ...)".
  std::string ToString() const;

  std::string name = "grapnel";  // Or "tensorflow", or "remote" for whatever a target is.
  std::string version;           // TensorFlow's.
  std::string settings;          // TensorFlow's, in words.
};

// What a cluster's setters, and the configs merged into it, have chosen.
struct ClusterSettings {
  bool operator==(const ClusterSettings&) const = default;

  SessionSettings session;
  bool optimizer_disabled = false;  // Then `session.passes` are kept for later, and none runs.
  int warmup_steps = 0;
  bool detailed_stats = true;
};

// Any number may exist at once; each is for one thread at a time. A step that fails or times out
// leaves the cluster usable. A changed setting takes effect with the next Prepare or Run.
class Cluster {
 public:
  // A step that takes longer is stopped, with DeadlineExceeded. 0 stands for no limit.
  explicit Cluster(double timeout_seconds);
  virtual ~Cluster() = default;

  virtual std::string type() const = 0;
  // Whole once it is provisioned.
  virtual RuntimeInfo runtime() const { return {}; }
  // Finds the devices. Call it before the rest.
  virtual Status Provision() = 0;
  // Takes the item's init ops and queue runners, for the graphs that follow.
  virtual Status Initialize(const GrapplerItem& item) = 0;
  // Makes this the step that `Step` runs. A graph with new content gets a fresh session, its init
  // ops, its queue runners and its warm-up; the same graph again reuses them.
  virtual Status Prepare(const Module& graph, const Feeds& feeds,
                         const std::vector<std::string>& fetches) = 0;
  // Prepare, for a caller that has changed only the feeds' values since the last. A cluster then
  // need not read the graph to know it.
  virtual Status Refeed(const Module& graph, const Feeds& feeds,
                        const std::vector<std::string>& fetches);
  // The prepared step, for up to `callers` threads at once, each with feeds of its own. It lasts
  // until the next Prepare or Shutdown. Unimplemented on a cluster that computes no values.
  virtual StatusOr<StepFunction> ShareStep(int callers);
  // Runs the prepared step. Given `metadata`, and with detailed stats on, it traces the step and
  // fills in StepStats and the merged cost graph. Tracing slows a step, so time others. A node's
  // timeline label is "name = Op(inputs)", and its time is `op_end_rel_nanos - op_start_rel_nanos`.
  virtual StatusOr<StepResult> Step(proto::RunMetadata* metadata) = 0;
  // Runs so many untraced steps, with as little as can be between them, and gives each one's time.
  virtual StatusOr<std::vector<double>> TimeSteps(int count);
  // A traced step without protobuf, which is what experiments run. The profile is empty with
  // detailed stats off. Unless overridden, it is read from the RunMetadata that Step fills.
  virtual StatusOr<StepResult> TraceStep(RunProfile& profile);
  // Computes tensors of the prepared graph, such as its variables' values, without feeds or passes.
  // The step stays prepared. Unimplemented on a cluster that computes no values.
  virtual StatusOr<std::vector<Tensor>> Fetch(const std::vector<std::string>& tensors);
  // Frees all that the graphs hold. Provision makes the cluster usable again.
  virtual Status Shutdown() = 0;

  // Prepare, then Step.
  Status Run(const Module& graph, const Feeds& feeds, const std::vector<std::string>& fetches,
             proto::RunMetadata* metadata);

  // Lays `config`'s set fields over the current ones. A list replaces the whole list.
  void MergeConfig(const proto::ConfigProto& config);
  void AllowSoftPlacement(bool allow);
  void SetNumIntraOpThreads(int threads);
  void SetNumInterOpThreads(int threads);
  void SetNumWarmupSteps(int steps);
  int NumWarmupSteps() const { return settings_.warmup_steps; }
  // "LINEAR", "DATAFLOW", or "" to choose by the graph. TensorFlow's "DEFAULT" chooses too, and
  // its "SINGLE_THREADED_EXECUTOR" is linear.
  void SetExecutorType(const std::string& executor);
  void DisableDetailedStats(bool disable);
  bool DetailedStatsEnabled() const { return settings_.detailed_stats; }
  // Turning the optimizer back on restores what was set before.
  void DisableOptimizer(bool disable);
  // Also turns the optimizer back on.
  void SetPasses(const PassSettings& settings);
  // Those that run. InvalidArgument after a merged config has named an unknown pass.
  StatusOr<PassSettings> Passes() const;
  // Otherwise a step that would write a file is PermissionDenied.
  void AllowFileWrites(bool allow);

  void EnablePeakMemoryStats() { tracks_peak_memory_ = true; }
  // Forgets the steps so far, which may have had other feeds.
  void ResetPeakMemoryStats() { peak_memory_.clear(); }
  // By device, over the prepared graph's traced steps: weights, state and intermediate tensors.
  StatusOr<std::map<std::string, int64_t>> GetPeakMemoryUsage() const;
  const std::map<std::string, proto::DeviceProperties>& GetDevices() const { return devices_; }
  std::vector<std::string> GetDeviceNames() const;  // Sorted.

  const ClusterSettings& settings() const { return settings_; }
  double timeout_seconds() const { return settings_.session.timeout_seconds; }
  // The settings as TensorFlow spells them, with the merged fields that only it understands.
  const proto::ConfigProto& config() const { return config_; }
  const proto::RunOptions& run_options() const { return run_options_; }
  // What the passes did to the prepared step.
  const OptimizeReport& optimize_report() const { return optimize_report_; }

 protected:
  // A traced Step, for a subclass that overrides TraceStep.
  StatusOr<StepResult> TraceStepInto(proto::RunMetadata& metadata);

  ClusterSettings settings_;
  std::map<std::string, proto::DeviceProperties> devices_;
  std::map<std::string, int64_t> peak_memory_;
  OptimizeReport optimize_report_;
  bool allow_file_writes_ = false;

 private:
  Status merged_passes_;  // MergeConfig cannot fail, so Passes reports this.
  // Written with each setting, and never read back.
  proto::ConfigProto config_;
  proto::RunOptions run_options_;
  bool tracks_peak_memory_ = false;
};

}  // namespace grapnel
