// On a GPU, one launch makes a transformer's query, key and value, and no copy parts them.
#include "ops/nn/split_matmul.h"

#include <algorithm>

#include "graph/interfaces/contraction.h"
#include "ops/math/matmul_geometry.h"
#include "ops/nn/fused_dense.h"
#include "ops/nn/layer_epilogue.h"
#include "optimizers/remap/layers.h"
#include "optimizers/rule.h"

namespace grapnel {
namespace {

// A matmul by a constant matrix, with a constant bias or none, and nothing else fused.
bool IsProjection(Term term) {
  const bool is_fused = term.Is(kNativeMatMul);
  if (!is_fused && !(IfLayer(term) && term.Is(IsMatMul))) return false;
  if (is_fused) {
    const LayerEpilogue epilogue = LayerEpilogue::Of(term.node()).value_or(LayerEpilogue());
    if (epilogue.activation || epilogue.rest || term.num_inputs() != 3 ||
        epilogue.bias == LayerEpilogue::kAbsent || !term.input(epilogue.bias).constant()) {
      return false;
    }
  }
  return term.dtype() == DType::kFloat && !IsTransposed(term.node().attrs, 0) &&
         term.input(1).constant() && term.input(1).rank() == 2;
}

Tensor WeightsOf(Term projection, Patch& patch) {
  const Tensor& weights = *projection.input(1).constant();
  if (!IsTransposed(projection.node().attrs, 1)) return weights;
  return patch.Compute("Transpose"_op, {weights, Tensor::Vector<int64_t>({1, 0})});
}

// Adding negative zero changes no value.
Tensor BiasOf(Term projection, Patch& patch) {
  const int64_t columns =
      projection.input(1).shape().dim(!IsTransposed(projection.node().attrs, 1));
  if (projection.num_inputs() == 2) {
    return patch.Compute("Fill"_op, {Tensor::Vector<int64_t>({columns}), Tensor::Scalar(-0.0F)});
  }
  const Tensor& bias = *projection.input(2).constant();
  return bias.Reshaped({bias.size()});
}

// The parts are those of all the projections' results, side by side.
Value AddSplitMatMul(absl::Span<const Term> projections, int parts, Patch& patch) {
  const auto joined = [&](Tensor (*part_of)(Term, Patch&)) {
    std::vector<Tensor> inputs;
    for (const Term projection : projections) inputs.push_back(part_of(projection, patch));
    if (inputs.size() == 1) return patch.Constant(inputs[0]);
    inputs.push_back(Tensor::Scalar<int32_t>(-1));
    return patch.Constant(patch.Compute("ConcatV2"_op, inputs));
  };
  return patch.Add(kSplitMatMul, {projections[0].input(0), joined(WeightsOf), joined(BiasOf)},
                   {{"num_split", parts}});
}

Outcome JoinProjections(Term root, Patch& patch) {
  GN_MATCH(root.target().has_fused_gpu_ops(), "only a GPU gains by fewer launches");
  GN_MATCH(IsProjection(root) && !root.input(0).constant(), "it is not a plain dense layer");
  std::vector<Term> siblings = root.input(0).readers();
  std::erase_if(siblings, [&](Term other) {
    // Weights that have other readers would be stored twice.
    return !IsProjection(other) || other.input(0) != root.input(0) ||
           !other.shape().ProvenEqualTo(root.shape()) || other.input(1).readers().size() > 1 ||
           other.node().device != root.node().device;
  });
  GN_MATCH(siblings.size() >= 2 && std::ranges::count(siblings, root),
           "no layer of its width reads the same operand");
  const int parts = static_cast<int>(siblings.size());
  const Value split = AddSplitMatMul(siblings, parts, patch);
  for (int i = 1; i < parts; ++i) patch.AlsoReplace(siblings[i], {split.node, i});
  return patch.Replace(siblings[0], split);
}

Outcome FuseSplit(Term root, Patch& patch) {
  GN_MATCH(root.target().has_fused_gpu_ops(), "only a GPU gains by fewer launches");
  const Tensor* axis = root.input(0).constant();
  const Term projection = root.input(1).Sole();
  GN_MATCH(projection && IsProjection(projection) && axis && axis->size() == 1 &&
               (axis->IntAt(0) == -1 || axis->IntAt(0) == projection.rank() - 1),
           "it does not split a dense layer's channels");
  const auto parts = static_cast<int>(root.attr("num_split"_attr).integer());
  const Value split = AddSplitMatMul({projection}, parts, patch);
  for (int i = 1; i < parts; ++i) patch.AlsoReplace(root.output(i), {split.node, i});
  return patch.Replace(root, split);
}

}  // namespace

void AddSplitMatMulRules(Rules& rules) {
  constexpr int kStage = 2;  // Once the layers have their epilogues.
  rules.push_back({"join_projections", OpsWhere(IsMatMul) | OpSet{kNativeMatMul}, JoinProjections,
                   Numerics::kRounding, kStage});
  rules.push_back({"fuse_split", {"Split"_op}, FuseSplit, Numerics::kRounding, kStage});
}

}  // namespace grapnel
