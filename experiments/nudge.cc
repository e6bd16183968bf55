#include "experiments/nudge.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/convert.h"
#include "experiments/compare.h"
#include "experiments/step_state.h"

namespace grapnel {
namespace {

// As much as the rounding that a deep network gathers, and far below any tolerance in use.
constexpr double kNudge = 0x1p-16;

// Equal tensors stay equal, as a variable and its moving average start.
StatusOr<Tensor> Factors(DType dtype, const Shape& shape, int round) {
  GN_ASSIGN_OR_RETURN(Tensor factors, Tensor::Allocate(DType::kDouble, shape));
  std::mt19937 random(round / 2);
  const double reach = std::max(kNudge, EpsilonOf(dtype)) * (round % 2 == 0 ? 1 : -1);
  std::generate_n(factors.mutable_data<double>(), factors.size(),
                  [&] { return 1 + reach * (static_cast<double>(random()) * 0x1p-30 - 2); });
  return factors;
}

StatusOr<Tensor> NudgeTensor(const Tensor& tensor, int round) {
  if (!IsFloating(tensor.dtype()) || tensor.size() <= 1) return tensor;
  GN_ASSIGN_OR_RETURN(Tensor nudged, Factors(tensor.dtype(), tensor.shape(), round));
  GN_ASSIGN_OR_RETURN(const Tensor wide, Convert(tensor, DType::kDouble));
  for (int64_t i = 0; i < wide.size(); ++i) {
    const double value = wide.data<double>()[i];
    double& place = nudged.mutable_data<double>()[i];
    place = value == std::round(value) ? value : value * place;
  }
  return Convert(nudged, tensor.dtype());
}

Status NudgeConstants(Graph& graph, int round) {
  for (const NodeId id : graph.NodeIds()) {
    if (!graph.node(id).Is("Const")) continue;
    GN_ASSIGN_OR_RETURN(Tensor value, NudgeTensor(graph.node(id).attrs["value"].tensor(), round));
    graph.SetAttr(id, "value", std::move(value));
  }
  return OkStatus();
}

// Gives a node that scales the variable along its last axis.
StatusOr<NodeId> AddScaling(const Node& variable, Graph& graph, int round) {
  const DType dtype = variable.attrs["dtype"].type();
  GN_ASSIGN_OR_RETURN(Tensor factors,
                      Factors(dtype, {variable.attrs["shape"].shape().dim(-1)}, round));
  GN_ASSIGN_OR_RETURN(factors, Convert(factors, dtype));
  const auto add = [&](const char* op, std::vector<Value> inputs, Attrs attrs = {}) {
    return graph.AddNode(
        {graph.UniqueName("grapnel_nudge"), op, std::move(inputs), std::move(attrs)});
  };
  GN_ASSIGN_OR_RETURN(const NodeId alias, AddVariableAlias(variable, graph));
  GN_ASSIGN_OR_RETURN(const Value value, AddVariableRead(alias, graph));
  GN_ASSIGN_OR_RETURN(const NodeId scale, add("Const", {}, {{"dtype", dtype}, {"value", factors}}));
  GN_ASSIGN_OR_RETURN(const NodeId scaled, add("Mul", {value, {scale}}));
  return add(graph.is_ref({alias}) ? "Assign" : "AssignVariableOp", {{alias}, {scaled}});
}

Status NudgeVariables(GrapplerItem& item, int round) {
  GN_ASSIGN_OR_RETURN(StepState state, FindStepState(item));
  state.written.merge(state.read_only);
  Graph& graph = item.module.graph;
  Node all{.name = graph.UniqueName("grapnel_nudge_variables"), .op = "NoOp"};
  for (const auto& [name, variable] : state.written) {
    if (!IsFloating(variable.attrs["dtype"].type()) ||
        variable.attrs["shape"].shape().num_elements() <= 1) {
      continue;
    }
    GN_ASSIGN_OR_RETURN(all.controls.emplace_back(), AddScaling(variable, graph, round));
  }
  item.init.push_back({all.name});
  return graph.AddNode(std::move(all)).status();
}

}  // namespace

StatusOr<GrapplerItem> Nudge(GrapplerItem item, int round) {
  for (Feed& feed : item.feeds) {
    GN_ASSIGN_OR_RETURN(feed.value, NudgeTensor(feed.value, round));
  }
  GN_RETURN_IF_ERROR(NudgeConstants(item.module.graph, round));
  for (auto& [name, function] : item.module.functions) {
    auto nudged = std::make_shared<Function>(*function);
    GN_RETURN_IF_ERROR(NudgeConstants(nudged->body, round));
    function = std::move(nudged);
  }
  GN_RETURN_IF_ERROR(NudgeVariables(item, round));
  return item;
}

}  // namespace grapnel
