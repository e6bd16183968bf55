#include "optimizers/remap/layers.h"

#include <algorithm>
#include <cmath>

namespace grapnel {

Term IfLayer(Term term) {
  const bool is_convolution = term.IfAny({"Conv2D", "DepthwiseConv2dNative", "Conv3D"}) &&
                              term.attr("data_format").string().ends_with('C');
  const bool is_product =
      term.If("MatMul") || (term.IfAny({"BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"}) &&
                            term.input(1).rank() == 2 && !term.attr("adj_x").boolean());
  const auto is_float = [](Term value) { return value.dtype() == DType::kFloat; };
  const bool suits = (is_convolution || is_product) && is_float(term) && is_float(term.input(0)) &&
                     is_float(term.input(1));
  return suits ? term : Term();
}

Term IfLastAxisBiasAdd(Term term) {
  return term.If("BiasAdd") && term.attr("data_format").string() == "NHWC" ? term : Term();
}

bool IsChannelVector(Term operand, Term layer) {
  const int64_t channels = layer.shape().dim(-1);
  return IsKnown(channels) && operand.shape().dim(-1) == channels &&
         operand.shape().num_elements() == channels && operand.rank() <= layer.rank();
}

bool HasExactWeights(Term layer) {
  const Tensor* weights = layer.input(1).constant();
  return weights && !layer.has_fast_math() && AreExactWeights(*weights);
}

bool AllFinite(absl::Span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

}  // namespace grapnel
