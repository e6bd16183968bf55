// The `auto_mixed_precision` pass: matmuls run in 16 bits, and so do the ops after them that lose
// little by it. Sums over many elements, exponentials and the like stay in float32.
#include <algorithm>

#include "graph/interfaces/contraction.h"
#include "ops/math/scalar_op.h"
#include "ops/nn/fused_dense.h"
#include "optimizers/passes/passes.h"
#include "optimizers/remap/rules.h"

namespace grapnel {

void AddLayerFusionRules(Rules& rules);

namespace {

DType NarrowType(Term root) { return root.target().has_gpu() ? DType::kHalf : DType::kBfloat16; }

// The narrow value that `x` was widened from, or null.
Term NarrowSource(Term x) {
  const Term source = x.If("Cast"_op).input(0);
  return source && source.dtype() == NarrowType(x) ? source : Term();
}

Outcome Narrow(Term root, Patch& patch) {
  GN_MATCH(root.attr("T"_attr).type() == DType::kFloat, "it is not in float32");
  const DType type = NarrowType(root);
  std::vector<Value> inputs;
  for (const Term x : root.inputs()) {
    if (x.dtype() != DType::kFloat) {
      inputs.push_back(x);
    } else if (const Term source = NarrowSource(x)) {
      inputs.push_back(source);
    } else {
      inputs.push_back(patch.Add("Cast"_op, {x}, {{"DstT", type}}));
    }
  }
  const Value narrow = patch.Copy(root, std::move(inputs), {{"T", type}});
  return patch.Replace(root, patch.Add("Cast"_op, {narrow}, {{"DstT", DType::kFloat}}));
}

Outcome FollowNarrowInputs(Term root, Patch& patch) {
  const std::vector<Term> inputs = root.inputs();
  const auto is_narrow = [](Term x) { return static_cast<bool>(NarrowSource(x)); };
  // A bias may be rounded; a scalar may be a guard that would vanish.
  const auto is_ready = [&](Term x) {
    return is_narrow(x) || x.dtype() != DType::kFloat || (root.Is("BiasAdd"_op) && x.rank() == 1);
  };
  GN_MATCH(std::ranges::any_of(inputs, is_narrow) && std::ranges::all_of(inputs, is_ready),
           "an input is computed in float32");
  return Narrow(root, patch);
}

}  // namespace

Status MixPrecision(PassRun& run) {
  static const Rules* const rules = new Rules{
      {"narrow_contraction",
       OpsWhere(IsMatMul) | OpSet{"Einsum"_op, "Conv2D"_op, "Conv2DBackpropInput"_op,
                                  "Conv2DBackpropFilter"_op, "DepthwiseConv2dNative"_op,
                                  kNativeMatMul, kNativeConv2D, kNativeDepthwise},
       Narrow, Numerics::kRounding},
      {"follow_narrow_inputs",
       OpsWith(kView) | ScalarOpsWith(ScalarOp::kHalfSafe) |
           OpSet{"BiasAdd"_op, "MaxPool"_op, "Transpose"_op, "ConcatV2"_op, "Pad"_op,
                 "Identity"_op},
       FollowNarrowInputs, Numerics::kRounding},
  };
  // `remap` comes later, and takes only float32 layers.
  if (run.settings().Has("remap")) {
    Rules layer_rules;
    AddLayerFoldingRules(layer_rules);
    AddLayerFusionRules(layer_rules);
    GN_RETURN_IF_ERROR(run.ApplyRules(layer_rules));
  }
  return run.ApplyRules(*rules);
}

}  // namespace grapnel
