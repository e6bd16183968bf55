#include "optimizers/passes/narrow_layers.h"

#include <algorithm>
#include <cmath>

#include "graph/interfaces/contraction.h"
#include "ops/math/fused_math.h"
#include "ops/math/matmul_geometry.h"
#include "ops/nn/fused_dense.h"
#include "ops/nn/narrow_dense.h"
#include "optimizers/pass_run.h"
#include "optimizers/remap/layers.h"

namespace grapnel {
namespace {

// Below these, narrowing each row takes about as long as the narrow products save.
constexpr int64_t kLeastDepth = 48;
constexpr int64_t kLeastColumns = 32;
// A window competes with Winograd's algorithm. With few channels, it also narrows each pixel again
// for each tap.
constexpr int64_t kLeastColumnsOfWindow = 64, kLeastColumnsOfThinWindow = 128;
// Beyond these, a sum of products or of squares may overflow.
constexpr int64_t kMostDepth = 128 << 10;
constexpr float kLargestWeight = 1e14F;

bool IsPlainConv2D(const OpSpec& op) {
  return IsImageConvolution(op) && IsPlainContraction<Contraction::kConvolution>(op);
}

bool HasOrdinaryValues(const Tensor& weights) {
  return std::ranges::all_of(weights.values<float>(),
                             [](float weight) { return std::abs(weight) <= kLargestWeight; });
}

// The node that packs these weights for another layer, or null.
Term FindPacked(Term weights, bool transposed) {
  for (const Term reader : weights.readers()) {
    if (reader.Is(kNarrowWeights) && reader.attr("transposed"_attr).boolean() == transposed)
      return reader;
  }
  return {};
}

// The choice goes by the weights alone, so that every plan of a step makes the same one.
template <DType kType>
Outcome NarrowLayer(Term root, Patch& patch) {
  const bool is_fused = root.Has(kNative);
  GN_MATCH(is_fused ? root.dtype() == DType::kFloat : static_cast<bool>(IfLayer(root)),
           "it is not a float32 layer with its channels last");
  const Tensor* weights = root.input(1).constant();
  const bool is_matmul = root.As<Contraction>()->kind == Contraction::kMatMul;
  GN_MATCH(weights && weights->rank() == (is_matmul ? 2 : 4) && weights->size() > 0,
           "its weights are not constant");
  const Attrs& given = root.node().attrs;
  GN_MATCH(!IsTransposed(given, 0), "its input is transposed");
  GN_MATCH(is_matmul || root.input(0).shape().dim(-1) == weights->dim(2), "it may have groups");
  const bool transposed = IsTransposed(given, 1);
  Dims shape(weights->shape().begin(), weights->shape().end());
  if (transposed) std::swap(shape[0], shape[1]);
  const int64_t depth = weights->size() / shape.back();
  const Term packed = FindPacked(root.input(1), transposed);
  GN_MATCH(packed || (depth <= kMostDepth && HasOrdinaryValues(*weights)),
           "its sums may overflow, or a weight is not a number");
  const int64_t channels = shape[shape.size() - 2];
  const int64_t least_columns = depth == channels                 ? kLeastColumns
                                : channels >= kLeastChannelsOfTap ? kLeastColumnsOfWindow
                                                                  : kLeastColumnsOfThinWindow;
  GN_PAYS(patch, depth >= kLeastDepth && shape.back() >= least_columns, "it is too small to gain");

  Attrs attrs = {{"weights_shape", PartialShape(shape)}};
  const auto keep = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) attrs.Set(name, root.attr(name));
  };
  if (is_fused) keep({"num_operands", "epilogue"});
  if (!is_matmul) keep({"strides", "padding", "explicit_paddings", "dilations"});
  const std::vector<Term> operands = root.inputs();
  std::vector<Value> inputs(operands.begin(), operands.end());
  inputs[1] =
      packed ? packed.value()
             : patch.Add(kNarrowWeights, {inputs[1]}, {{"T", kType}, {"transposed", transposed}});
  return patch.Replace(root, patch.Add(is_matmul ? kNarrowMatMul : kNarrowConv2D, inputs, attrs));
}

Outcome NarrowAttention(Term root, Patch& patch) {
  GN_MATCH(!root.attr("narrow"_attr).boolean(), "it is narrow already");
  const auto steps = AttentionGeometry::Step::ListOf(root.node());
  GN_MATCH(steps.ok(), "its scores pass through more than scales, biases and masks");
  const auto softmax =
      std::ranges::find(*steps, AttentionGeometry::Step::kSoftmax, &AttentionGeometry::Step::kind);
  GN_MATCH(steps->end() - softmax == 1, "a step follows its softmax");
  const auto rows_of = [&](int input, const std::vector<int64_t>& axes) {
    return root.input(input).shape().dim(static_cast<int>(axes[axes.size() - 2]));
  };
  const int64_t queries = rows_of(0, root.attr("query_axes"_attr).integers());
  const int64_t keys = rows_of(1, root.attr("key_axes"_attr).integers());
  // The kernel decides for sizes that are open.
  constexpr int64_t kSuitable = 64;
  GN_MATCH(SuitsNarrowAttention(queries < 0 ? kSuitable : queries, keys < 0 ? kSuitable : keys),
           "it has too few queries or keys, or too many keys");
  return patch.Replace(root, patch.Copy(root, root.node().inputs, {{"narrow", true}}));
}

// After all layers have chosen, so that those that share weights pack them once. The plan then
// holds no float32 weights that the passes derived.
Outcome PackWeights(Term root, Patch& patch) {
  const Tensor* weights = root.input(0).constant();
  GN_MATCH(weights, "the weights are not constant");
  return patch.Replace(
      root, patch.Constant(patch.Compute(kNarrowWeights, {*weights}, root.node().attrs)));
}

}  // namespace

const char* NarrowPassOf(const PassSettings& settings) {
  return settings.Has(kInt8Pass) ? kInt8Pass : settings.Has(kBf16Pass) ? kBf16Pass : nullptr;
}

Status NarrowLayers(PassRun& run) {
  const Target& target = run.context().target;
  GN_REQUIRE(target.has_fused_cpu_ops(),
             "only grapnel's own runtime has such layers, and only on a CPU");
  const OpSet layers =
      OpsWhere(IsMatMul) | OpsWhere(IsPlainConv2D) | OpSet{kNativeMatMul, kNativeConv2D};
  const bool is_int8 = run.settings().Has(kInt8Pass);
  Rules rules = {
      {kNarrowLayerRule, layers,
       is_int8 ? NarrowLayer<DType::kInt8> : NarrowLayer<DType::kBfloat16>, Numerics::kRounding},
      {"pack_narrow_weights", {kNarrowWeights}, PackWeights, Numerics::kExact, /*stage=*/1}};
  if (is_int8)
    rules.push_back(
        {kNarrowAttentionRule, {"_Attention"_op}, NarrowAttention, Numerics::kRounding});
  return run.ApplyRules(rules);
}

}  // namespace grapnel
