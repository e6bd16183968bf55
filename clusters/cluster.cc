#include "clusters/cluster.h"

#include <algorithm>
#include <cmath>

#include "optimizers/config.h"

namespace grapnel {

Cluster::Cluster(double timeout_seconds) {
  constexpr double kForeverMillis = 1e15;
  config_.set_operation_timeout_in_ms(
      static_cast<int64_t>(std::clamp(std::ceil(timeout_seconds * 1000), 0.0, kForeverMillis)));
  config_.set_allow_soft_placement(true);
  DisableDetailedStats(false);
}

Status Cluster::Run(const Module& graph, const Feeds& feeds,
                    const std::vector<std::string>& fetches, proto::RunMetadata* metadata) {
  GN_RETURN_IF_ERROR(Prepare(graph, feeds, fetches));
  return Step(metadata).status();
}

StatusOr<std::vector<Tensor>> Cluster::Fetch(const std::vector<std::string>&) {
  return Unimplemented("a ", type(), " cluster cannot fetch tensors beside its step");
}

void Cluster::MergeConfig(const proto::ConfigProto& config) { config_.MergeFrom(config); }
void Cluster::AllowSoftPlacement(bool allow) { config_.set_allow_soft_placement(allow); }
void Cluster::SetNumInterOpThreads(int threads) {
  config_.set_inter_op_parallelism_threads(threads);
}
void Cluster::SetNumWarmupSteps(int steps) {
  config_.mutable_graph_options()->set_build_cost_model_after(steps);
}
int Cluster::NumWarmupSteps() const {
  return static_cast<int>(config_.graph_options().build_cost_model_after());
}
void Cluster::SetExecutorType(const std::string& executor) {
  config_.mutable_experimental()->set_executor_type(executor);
}

void Cluster::DisableDetailedStats(bool disable) {
  config_.mutable_graph_options()->set_build_cost_model(disable ? 0 : 1);
  run_options_.set_trace_level(disable ? proto::RunOptions::NO_TRACE
                                       : proto::RunOptions::HARDWARE_TRACE);
}

bool Cluster::DetailedStatsEnabled() const {
  return config_.graph_options().build_cost_model() != 0;
}

void Cluster::DisableOptimizer(bool disable) {
  if (disable == options_before_disabling_.has_value()) return;
  proto::GraphOptions& options = *config_.mutable_graph_options();
  if (disable) {
    options_before_disabling_ = options;
    options.mutable_optimizer_options()->set_opt_level(proto::OptimizerOptions::L0);
    *options.mutable_rewrite_options() = ToRewriterConfig(PassSettings());
  } else {
    *options.mutable_optimizer_options() = options_before_disabling_->optimizer_options();
    *options.mutable_rewrite_options() = options_before_disabling_->rewrite_options();
    options_before_disabling_.reset();
  }
}

void Cluster::SetPasses(const PassSettings& settings) {
  DisableOptimizer(false);
  *config_.mutable_graph_options()->mutable_rewrite_options() = ToRewriterConfig(settings);
  fast_math_ = settings.fast_math;
  max_rewrites_ = settings.max_rewrites;
}

StatusOr<PassSettings> Cluster::Passes() const {
  GN_ASSIGN_OR_RETURN(PassSettings settings,
                      FromRewriterConfig(config_.graph_options().rewrite_options()));
  settings.fast_math = fast_math_;
  settings.max_rewrites = max_rewrites_;
  settings.deadline_seconds = timeout_seconds();
  return settings;
}

StatusOr<std::map<std::string, int64_t>> Cluster::GetPeakMemoryUsage() const {
  if (!tracks_peak_memory_)
    return FailedPrecondition("peak memory is not tracked; call EnablePeakMemoryStats first");
  return peak_memory_;
}

std::vector<std::string> Cluster::GetDeviceNames() const {
  std::vector<std::string> names;
  for (const auto& [name, properties] : devices_) names.push_back(name);
  return names;
}

}  // namespace grapnel
