#include "optimizers/config.h"

#include <algorithm>
#include <cmath>

#include "formats/graph_def.h"
#include "optimizers/passes/narrow_layers.h"
#include "proto/config.pb.h"

namespace grapnel {
namespace {

using Config = proto::RewriterConfig;
using MemoryMode = PassSettings::MemoryMode;

// Null unless the pass's field is a Toggle.
const google::protobuf::FieldDescriptor* ToggleField(const Pass& pass) {
  const auto* field = Config::descriptor()->FindFieldByName(pass.field);
  return field && field->enum_type() == Config::Toggle_descriptor() ? field : nullptr;
}

bool IsOn(const Config& config, const Pass& pass) {
  if (const auto* field = ToggleField(pass)) {
    const int toggle = Config::GetReflection()->GetEnumValue(config, field);
    return toggle == Config::DEFAULT ? pass.on_by_default : toggle != Config::OFF;
  }
  if (pass.name == "pruning") return !config.disable_model_pruning();
  if (pass.name == "memory") return config.memory_optimization() != Config::NO_MEM_OPT;
  if (pass.name == "autoparallel") return config.auto_parallel().enable();
  return pass.on_by_default;
}

MemoryMode MemoryModeOf(Config::MemOptType type) {
  if (type == Config::MANUAL) return MemoryMode::kManual;
  const bool recomputes = type == Config::RECOMPUTATION_HEURISTICS || type == Config::HEURISTICS;
  return recomputes ? MemoryMode::kRecompute : MemoryMode::kSchedule;
}

Config::MemOptType MemoryTypeOf(const PassSettings& settings) {
  if (!settings.Has("memory")) return Config::NO_MEM_OPT;
  if (settings.memory_mode == MemoryMode::kManual) return Config::MANUAL;
  return settings.memory_mode == MemoryMode::kRecompute ? Config::HEURISTICS
                                                        : Config::DEFAULT_MEM_OPT;
}

Status AddNamedPass(const std::string& name, PassSettings& settings) {
  GN_RETURN_IF_ERROR(PassSettings::Parse(name).status());
  if (!settings.Has(name)) settings.passes.push_back(name);
  return OkStatus();
}

}  // namespace

StatusOr<PassSettings> FromRewriterConfig(const Config& config) {
  PassSettings settings;
  for (const std::string& name : config.optimizers()) {
    GN_RETURN_IF_ERROR(AddNamedPass(name, settings));
  }
  if (config.optimizers().empty()) {
    for (const Pass& pass : AllPasses()) {
      if (IsOn(config, pass)) settings.passes.push_back(pass.name);
    }
  }
  for (const Config::CustomGraphOptimizer& custom : config.custom_optimizers()) {
    // RewriterConfig has no field for a RuleChoice, so one goes here, named by its spec.
    const StatusOr<PassSettings> chosen = PassSettings::Parse(custom.name());
    if (chosen.ok() && !chosen->rules.empty()) {
      settings.rules.insert(settings.rules.end(), chosen->rules.begin(), chosen->rules.end());
      continue;
    }
    // These have no field, but a place among the standard passes.
    if ((custom.name() == kInt8Pass || custom.name() == kBf16Pass) && !settings.Has(custom.name()))
      settings.passes.insert(std::ranges::find(settings.passes, "dependency"), custom.name());
    GN_RETURN_IF_ERROR(AddNamedPass(custom.name(), settings));
    for (const auto& [name, value] : custom.parameter_map()) {
      GN_ASSIGN_OR_RETURN(AttrValue parameter, ImportAttr(proto::AttrValue(value)));
      settings.parameters[custom.name()].Set(name, std::move(parameter));
    }
  }
  if (config.disable_meta_optimizer()) settings.passes.clear();

  if (config.meta_optimizer_iterations() == Config::ONE) settings.iterations = 1;
  settings.timeout_seconds = std::max<int64_t>(config.meta_optimizer_timeout_ms(), 0) / 1000.0;
  settings.min_graph_nodes = std::max(config.min_graph_nodes(), 0);
  settings.fail_on_errors = config.fail_on_optimizer_errors();
  settings.memory_mode = MemoryModeOf(config.memory_optimization());
  if (!config.memory_optimizer_target_node_name_scope().empty()) {
    settings.gradient_scope = config.memory_optimizer_target_node_name_scope();
  }
  if (config.auto_parallel().num_replicas() > 0) {
    settings.replicas = config.auto_parallel().num_replicas();
  }
  const auto& ops = config.scoped_allocator_opts().enable_op();
  settings.scoped_allocator_ops.assign(ops.begin(), ops.end());
  return settings;
}

Config ToRewriterConfig(const PassSettings& settings) {
  Config config;
  std::vector<std::string> standard_order;
  for (const Pass& pass : AllPasses()) {
    const bool on = settings.Has(pass.name);
    if (on) standard_order.push_back(pass.name);
    if (const auto* field = ToggleField(pass); field && on != pass.on_by_default) {
      Config::GetReflection()->SetEnumValue(&config, field, on ? Config::ON : Config::OFF);
    }
    if (!on || !pass.field.empty()) continue;
    Config::CustomGraphOptimizer& custom = *config.add_custom_optimizers();
    custom.set_name(pass.name);
    const auto parameters = settings.parameters.find(pass.name);
    if (parameters == settings.parameters.end()) continue;
    for (const auto& [name, value] : parameters->second) {
      proto::AttrValue exported;
      if (ExportAttr(value, exported).ok()) (*custom.mutable_parameter_map())[name] = exported;
    }
  }
  for (const RuleChoice& choice : settings.rules) {
    config.add_custom_optimizers()->set_name(choice.ToString());
  }
  if (standard_order != settings.passes) {
    for (const std::string& name : settings.passes) config.add_optimizers(name);
  }
  config.set_disable_meta_optimizer(settings.passes.empty());
  config.set_disable_model_pruning(!settings.Has("pruning"));
  config.set_memory_optimization(MemoryTypeOf(settings));
  if (settings.gradient_scope != PassSettings().gradient_scope) {
    config.set_memory_optimizer_target_node_name_scope(settings.gradient_scope);
  }
  if (settings.Has("autoparallel")) {
    config.mutable_auto_parallel()->set_enable(true);
    config.mutable_auto_parallel()->set_num_replicas(settings.replicas);
  }
  for (const std::string& op : settings.scoped_allocator_ops) {
    config.mutable_scoped_allocator_opts()->add_enable_op(op);
  }
  if (settings.iterations == 1) config.set_meta_optimizer_iterations(Config::ONE);
  config.set_meta_optimizer_timeout_ms(std::llround(settings.timeout_seconds * 1000));
  config.set_min_graph_nodes(settings.min_graph_nodes);
  config.set_fail_on_optimizer_errors(settings.fail_on_errors);
  return config;
}

}  // namespace grapnel
