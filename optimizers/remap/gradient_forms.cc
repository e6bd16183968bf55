// Rewrites what TensorFlow's gradient functions emit into forms that fuse, or that do less work.
#include <algorithm>

#include "ops/math/scalar_op.h"
#include "optimizers/arithmetic/views.h"
#include "optimizers/rule.h"

namespace grapnel {
namespace {

// A value with several readers gets the AddN of their gradients. Pairs fuse with what computes
// them.
Outcome AddInPairs(Term root, Patch& patch) {
  constexpr int kMaxTerms = 8;
  GN_MATCH(root.target().has_fused_cpu_ops() && root.dtype() == DType::kFloat,
           "not float32 for grapnel's CPU");
  const std::vector<Term> terms = root.inputs();
  GN_MATCH(terms.size() >= 2 && terms.size() <= kMaxTerms, "it has one term, or many");
  Value sum = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    GN_MATCH(terms[i].shape().ProvenEqualTo(terms[0].shape()), "the terms' shapes may differ");
    sum = patch.Add("AddV2"_op, {sum, terms[i]});
  }
  return patch.Replace(root, sum);
}

// What `term` broadcasts to its own shape, which is known, or null.
Term BroadcastSource(Term term) {
  const Term source = term.IfAny({"Tile"_op, "BroadcastTo"_op}).input(0);
  const bool is_known = source.shape().is_known() && term.shape().is_known();
  return is_known && BroadcastsInto(source.shape(), term.shape()) ? source : Term();
}

// The gradient of a sum or a mean is tiled, and then scaled and combined. Those ops can broadcast
// by themselves, or work on the few values before they are repeated.
Outcome BroadcastLast(Term root, Patch& patch) {
  GN_MATCH(root.target().has_fused_cpu_ops() && root.dtype() == DType::kFloat,
           "not float32 for grapnel's CPU");
  GN_MATCH(!root.As<ScalarOp>()->form.needs_equal_shapes, "it does not broadcast");
  GN_MATCH(root.shape().is_known(), "its shape is not known");
  const std::vector<Term> operands = root.inputs();
  for (size_t side = 0; side < operands.size(); ++side) {
    const Term source = BroadcastSource(operands[side]),
               other = operands[operands.size() - 1 - side];
    if (!source || !other.shape().is_known()) continue;
    std::vector<Value> inputs(operands.begin(), operands.end());
    inputs[side] = source;
    const StatusOr<PartialShape> shape =
        operands.size() == 1 ? source.shape() : BroadcastShapes(source.shape(), other.shape());
    if (shape.ok() && shape->ProvenEqualTo(root.shape())) {
      return patch.Replace(root, patch.Copy(root, inputs));
    }
    // Nodes that only wait for the broadcast, as TensorFlow's gradients do, will not keep it.
    if (operands[side].readers().size() > 1) continue;
    const Value sizes = patch.Ints(root.shape().dims(), DType::kInt64);
    return patch.Replace(root, patch.Add("BroadcastTo"_op, {patch.Copy(root, inputs), sizes}));
  }
  return Decline("no operand is a broadcast that it can take over");
}

// The gradient for the one matrix of a batch matmul is a product for each entry, and their sum.
Outcome SumProductsInOneMatMul(Term root, Patch& patch) {
  GN_MATCH(root.target().has_fused_cpu_ops() && root.dtype() == DType::kFloat,
           "not float32 for grapnel's CPU");
  const Term product = root.input(0).If("BatchMatMulV2"_op).Sole();
  GN_MATCH(product && product.attr("adj_x"_attr).boolean() && !product.attr("adj_y"_attr).boolean(),
           "it does not sum products over their operands' rows");
  const Term a = product.input(0), b = product.input(1);
  GN_MATCH(a.rank() > 2 && a.rank() == b.rank(), "an operand may be broadcast");
  std::optional<Dims> axes = ReducedAxes(root);
  GN_MATCH(axes && std::ssize(*axes) == a.rank() - 2, "it does not sum over the whole batch");
  for (int axis = 0; axis < a.rank() - 1; ++axis) {
    GN_MATCH(axis == a.rank() - 2 || std::ranges::count(*axes, axis), "it sums over other axes");
    GN_MATCH(ProvenEqual(a.shape().dim(axis), b.shape().dim(axis)), "an operand may be broadcast");
  }
  GN_MATCH(root.shape().num_elements() > 0, "the result's shape is not known");
  const auto rows = [&](Term x) {
    return patch.Add("Reshape"_op, {x, patch.Ints({-1, x.shape().dim(-1)}, DType::kInt64)});
  };
  const Value sum = patch.Add("MatMul"_op, {rows(a), rows(b)}, {{"transpose_a", true}});
  if (root.rank() == 2) return patch.Replace(root, sum);
  return patch.Replace(
      root, patch.Add("Reshape"_op, {sum, patch.Ints(root.shape().dims(), DType::kInt64)}));
}

}  // namespace

void AddGradientFormRules(Rules& rules) {
  using enum Numerics;
  constexpr int kStage = 1;  // After the patterns of several ops, and before the chains.
  rules.push_back({"add_in_pairs", {"AddN"_op}, AddInPairs, kExact, kStage});
  rules.push_back(
      {"broadcast_last", ScalarOpsWith(ScalarOp::kChainStep), BroadcastLast, kExact, kStage});
  rules.push_back(
      {"sum_products_in_one_matmul", {"Sum"_op}, SumProductsInOneMatMul, kRounding, kStage});
}

}  // namespace grapnel
