#include "session/serving/row_rules.h"

#include <algorithm>
#include <optional>

#include "graph/interfaces/batch_norm.h"
#include "graph/interfaces/contraction.h"
#include "graph/interfaces/reduction.h"
#include "graph/interfaces/row_flow.h"
#include "graph/interfaces/window.h"
#include "ops/math/einsum_equation.h"

namespace grapnel {
namespace {

using enum RowUse::Kind;

// The one axis of a value that grows with the batch, in proportion.
struct RowAxis {
  int axis;
  int rank;
  int64_t extent;  // For one row.
  int64_t stride;  // In elements.
};

std::optional<RowAxis> RowAxisOf(Value value, const TwinShapes& shapes) {
  const PartialShape &one = shapes.one.shape(value), &batch = shapes.batch.shape(value);
  if (one.num_elements() <= 0 || !batch.is_known() || one.rank() != batch.rank()) return {};
  const auto differs = std::ranges::mismatch(one.dims(), batch.dims()).in1;
  if (differs == one.dims().end()) return {};
  const auto axis = static_cast<int>(differs - one.dims().begin());
  Dims grown = one.dims();
  grown[axis] = MultiplyDims(grown[axis], shapes.rows);
  if (grown != batch.dims()) return {};
  return RowAxis{axis, one.rank(), *differs, NumElements(DimSpan(grown).subspan(axis + 1))};
}

// Keras 2 writes a layer norm so, with a channel for each position.
bool NormalizesByItsBatch(const Node& node) {
  return node.As<BatchNorm>() && node.attrs["is_training"].boolean();
}

std::optional<RowFlow> RowFlowOf(const Node& node) {
  if (const RowFlow* declared = node.As<RowFlow>()) return *declared;
  if (node.Has(kView)) return RowFlow{.shape_input = 1};
  const bool multiplies =
      IsMatMul(*node.spec) || IsPlainContraction<Contraction::kEinsum>(*node.spec);
  if (node.Has(kElementwise) || multiplies) return RowFlow{.last_data = -1};
  if (node.As<Reduction>()) return RowFlow{};
  if (NormalizesByItsBatch(node)) return RowFlow{.last_data = 2};
  if (node.As<Window>() || node.As<BatchNorm>()) return RowFlow{.kind = RowFlow::kFirstAxis};
  return {};
}

class NodeRows {
 public:
  NodeRows(const Node& node, Value output, const std::vector<RowUse>& inputs,
           const TwinShapes& shapes)
      : node_(node), output_(output), inputs_(inputs), shapes_(shapes) {}

  RowUse Infer() const {
    if (node_.Has(kForwards)) return inputs_[output_.port];
    if (node_.Has(kPlaceholder) && !inputs_.empty()) return inputs_[0];
    const auto mixed = std::ranges::find(inputs_, kMixed, &RowUse::kind);
    if (mixed != inputs_.end()) return *mixed;
    const std::optional<RowFlow> flow = RowFlowOf(node_);
    if (flow && flow->kind >= RowFlow::kNewList) return ThroughList(*flow);
    if (Takes(kUnset)) return Mixed();
    if (!Takes(kRows) && !Takes(kOfSize)) return {};
    if (node_.Has(kShapeQuery)) return OfSize();
    const bool fits = flow && ParametersAreUniform(*flow);
    if (Takes(kRows)) return fits ? ThroughOp(*flow) : Mixed();
    return fits && flow->kind == RowFlow::kRepeats ? Repeated().value_or(OfSize()) : OfSize();
  }

 private:
  RowUse Mixed() const { return RowUse::Mixed(node_); }
  bool Takes(RowUse::Kind kind) const { return std::ranges::count(inputs_, kind, &RowUse::kind); }
  int input_count() const { return static_cast<int>(inputs_.size()); }

  RowUse OfSize() const {
    const Tensor& one = shapes_.one.info(output_).constant;
    const Tensor& batch = shapes_.batch.info(output_).constant;
    if (one.valid() && batch.valid() && one.IdenticalTo(batch)) return {};
    return {.kind = kOfSize, .cause = &node_};
  }

  // The output, where it repeats the same values for each row.
  std::optional<RowUse> Repeated() const {
    const std::optional<RowAxis> to = RowAxisOf(output_, shapes_);
    if (!to) return {};
    return RowUse{kRows, to->axis, to->extent};
  }

  bool ParametersAreUniform(const RowFlow& flow) const {
    for (int i = 0; i < input_count(); ++i) {
      const RowUse::Kind kind = inputs_[i].kind;
      if (kind == kRows && !flow.IsData(i, input_count())) return false;
      if (kind == kOfSize && i != flow.shape_input) return false;
    }
    return true;
  }

  // The integers in the input `flow.parameter`.
  std::optional<Dims> Parameter(const RowFlow& flow) const {
    const Tensor& value = shapes_.one.info(node_.inputs[flow.parameter]).constant;
    return value.valid() && IsInteger(value.dtype()) ? std::optional(value.ToInts()) : std::nullopt;
  }

  bool Allows(const RowFlow& flow, const RowAxis& from, const RowAxis& to) const {
    if (NormalizesByItsBatch(node_) && from.rank > 1)
      return from.axis ==
             (node_.attrs["data_format"].string().starts_with("NC") ? 1 : from.rank - 1);
    switch (flow.kind) {
      case RowFlow::kFirstAxis:
      case RowFlow::kRegroups:
        return from.axis == 0 && to.axis == 0;
      case RowFlow::kNotLastAxis:
        return from.axis < from.rank - 1;
      case RowFlow::kNotNamedAxes: {
        const auto is_rows = [&](int64_t at) {
          return at == from.axis || at == from.axis - from.rank;
        };
        const std::optional<Dims> axes = Parameter(flow);
        return axes && std::ranges::none_of(*axes, is_rows);
      }
      case RowFlow::kSameAxis:
        return from.axis == to.axis;
      case RowFlow::kStrided: {
        const std::optional<Dims> strides = Parameter(flow);
        return strides && std::ranges::all_of(*strides, [](int64_t stride) { return stride > 0; });
      }
      case RowFlow::kGather:
        return inputs_[0].kind != inputs_[1].kind ||
               from.axis < node_.attrs["batch_dims"].integer();
      case RowFlow::kRepeats:
        return from.rank - from.axis == to.rank - to.axis;
      default:
        return true;
    }
  }

  // An einsum may sum over an axis that only one operand has.
  bool KeepsLabel(int input, const RowAxis& from, const RowAxis& to) const {
    if (!IsPlainContraction<Contraction::kEinsum>(*node_.spec)) return true;
    const auto equation = EinsumEquation::Parse(node_.attrs["equation"].string());
    if (!equation.ok()) return false;
    std::vector<PartialShape> operands;
    for (const Value operand : node_.inputs) operands.push_back(shapes_.batch.shape(operand));
    const auto labels = EinsumAxes::Bind(*equation, operands);
    return labels.ok() && labels->inputs[input][from.axis] == labels->output[to.axis];
  }

  RowUse ThroughOp(const RowFlow& flow) const {
    const std::optional<RowAxis> to = RowAxisOf(output_, shapes_);
    if (!to) return Mixed();
    std::optional<int64_t> run;
    for (int i = 0; i < input_count(); ++i) {
      if (inputs_[i].kind != kRows) continue;
      const std::optional<RowAxis> from = RowAxisOf(node_.inputs[i], shapes_);
      if (!from || from->axis != inputs_[i].axis) return Mixed();
      int64_t own_run = inputs_[i].run;
      if (node_.Has(kView)) {
        if (own_run * from->stride % to->stride != 0) return Mixed();
        own_run = own_run * from->stride / to->stride;
      } else if (!Allows(flow, *from, *to) || !KeepsLabel(i, *from, *to) ||
                 (from->extent != to->extent && flow.kind != RowFlow::kRegroups)) {
        return Mixed();
      }
      if (run.value_or(own_run) != own_run || to->extent % own_run != 0) return Mixed();
      run = own_run;
    }
    return run ? RowUse{kRows, to->axis, *run} : Mixed();
  }

  RowUse ThroughList(const RowFlow& flow) const {
    for (int i = 0; i < input_count(); ++i) {
      const bool is_data = (i == 0 && flow.kind != RowFlow::kNewList) ||
                           (i == input_count() - 1 && flow.kind == RowFlow::kIntoList);
      const bool is_size = i == flow.shape_input && inputs_[i].kind == kOfSize;
      if (!is_data && !is_size && inputs_[i].kind != kUniform) return Mixed();
    }
    if (flow.kind == RowFlow::kNewList) return {.kind = kUnset};
    if (flow.kind == RowFlow::kIntoList) return Either(inputs_[0], inputs_.back(), node_);
    RowUse use = inputs_[0];
    if (use.kind == kUnset) return Repeated().value_or(OfSize());  // It reads as zeros.
    if (use.kind == kUniform && Takes(kOfSize) && flow.kind != RowFlow::kToList) return Mixed();
    if (use.kind != kRows) return use;
    use.axis += flow.kind == RowFlow::kToList ? -1 : flow.kind == RowFlow::kStack ? 1 : 0;
    return use.axis >= 0 ? use : Mixed();
  }

  const Node& node_;
  const Value output_;
  const std::vector<RowUse>& inputs_;
  const TwinShapes& shapes_;
};

}  // namespace

RowUse Either(const RowUse& a, const RowUse& b, const Node& where) {
  if (a == b || b.kind == kUnset || a.kind == kMixed) return a;
  if (a.kind == kUnset || b.kind == kMixed) return b;
  if (a.kind == kRows || b.kind == kRows) return RowUse::Mixed(where);
  return a.kind == kOfSize ? a : b;
}

RowUse RowUseOf(const Graph& graph, Value output, const std::vector<RowUse>& inputs,
                const TwinShapes& shapes) {
  return NodeRows(graph.node(output.node), output, inputs, shapes).Infer();
}

}  // namespace grapnel
