#include "session/step_metadata.h"

namespace grapnel {
namespace {

int64_t Micros(int64_t nanos) { return (nanos + 500) / 1000; }

template <typename Description>
void Describe(const NodeTrace::Output& output, Description& description) {
  description.set_dtype(static_cast<proto::DataType>(output.dtype));
  proto::TensorShapeProto& shape = *description.mutable_shape();
  for (const int64_t dim : output.shape) shape.add_dim()->set_size(dim);
}

void FillStats(const StepTrace& trace, const NodeTrace& node, proto::NodeExecStats& stats) {
  std::string inputs;
  for (const auto& [source, port] : node.inputs) {
    if (source >= 0)
      inputs +=
          Str(inputs.empty() ? "" : ", ", trace.nodes[source].name, port ? Str(":", port) : "");
  }
  stats.set_node_name(node.name);
  stats.set_timeline_label(Str(node.name, " = ", node.node->op, "(", inputs, ")"));
  stats.set_thread_id(node.thread);
  stats.set_all_start_nanos(node.start_nanos);
  stats.set_all_start_micros(Micros(node.start_nanos));
  stats.set_op_end_rel_nanos(node.total_nanos);
  stats.set_all_end_rel_nanos(node.total_nanos);
  stats.set_op_end_rel_micros(Micros(node.total_nanos));
  stats.set_all_end_rel_micros(Micros(node.total_nanos));
  stats.mutable_memory_stats()->set_temp_memory_size(node.temporary_bytes);
  stats.mutable_memory_stats()->set_persistent_memory_size(node.persistent_bytes);
  for (const NodeTrace::Output& output : node.outputs) {
    proto::NodeOutput& entry = *stats.add_output();
    entry.set_slot(stats.output_size() - 1);
    Describe(output, *entry.mutable_tensor_description());
    entry.mutable_tensor_description()->mutable_allocation_description()->set_requested_bytes(
        output.bytes);
  }
}

void FillCost(const NodeTrace& node, proto::CostGraphDef::Node& cost) {
  cost.set_name(node.name);
  cost.set_compute_cost(Micros(node.total_nanos));
  cost.set_compute_nanos(node.total_nanos);
  cost.set_runs(node.runs);
  cost.set_temporary_memory_size(node.temporary_bytes);
  cost.set_persistent_memory_size(node.persistent_bytes);
  for (const auto& [source, port] : node.inputs) {
    if (source < 0) continue;
    auto& input = *cost.add_input_info();
    input.set_preceding_node(source);
    input.set_preceding_port(port);
  }
  for (const int source : node.controls) {
    if (source >= 0) cost.add_control_input(source);
  }
  for (const NodeTrace::Output& output : node.outputs) {
    auto& entry = *cost.add_output_info();
    entry.set_size(output.bytes);
    entry.set_alias_input_port(output.aliased_input);
    Describe(output, entry);
  }
}

}  // namespace

proto::RunMetadata ToRunMetadata(const StepTrace& trace, const std::string& device) {
  proto::RunMetadata metadata;
  FillRunMetadata(trace, device, metadata);
  return metadata;
}

void FillRunMetadata(const StepTrace& trace, const std::string& device,
                     proto::RunMetadata& metadata) {
  metadata.Clear();
  proto::StepStats& step = *metadata.mutable_step_stats();
  step.add_dev_stats()->set_device(device);
  for (size_t gpu = 0; gpu < trace.gpu_peak_bytes.size(); ++gpu) {
    step.add_dev_stats()->set_device(Str(device.substr(0, device.rfind('/')), "/device:GPU:", gpu));
  }
  for (const NodeTrace& node : trace.nodes) {
    proto::DeviceStepStats& stats = *step.mutable_dev_stats(node.gpu + 1);
    FillStats(trace, node, *stats.add_node_stats());
    proto::CostGraphDef::Node& cost = *metadata.mutable_cost_graph()->add_node();
    cost.set_id(metadata.cost_graph().node_size() - 1);
    cost.set_device(stats.device());
    FillCost(node, cost);
  }
}

}  // namespace grapnel
