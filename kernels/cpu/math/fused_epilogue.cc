#include "kernels/cpu/math/fused_epilogue.h"

#include <algorithm>
#include <cmath>

#include "kernels/compute/dense/channel_loops.h"
#include "kernels/compute/simd/float_loops.h"
#include "ops/math/scalar_op.h"
#include "ops/nn/narrow_dense.h"

namespace grapnel {
namespace {

constexpr int kFirstArgument = 2;
enum NormalizationInput { kScale = kFirstArgument, kOffset, kMean, kVariance, kEnd };

Status RequireRow(const KernelContext& context, int index, int64_t columns) {
  const Tensor& row = context.input(index);
  GN_REQUIRE(row.size() == columns && row.rank() > 0 && row.dim(-1) == columns, "input ", index,
             " must be a vector of ", columns, " values, not ", row.ToString());
  return OkStatus();
}

// The microkernels apply the rectifiers in registers.
Activation::Kind KindOf(ScalarFunction function) {
  switch (function) {
    case ScalarFunction::kRelu:
      return Activation::kRelu;
    case ScalarFunction::kRelu6:
      return Activation::kRelu6;
    case ScalarFunction::kLeakyRelu:
      return Activation::kLeakyRelu;
    default:
      return Activation::kFunction;
  }
}

}  // namespace

StatusOr<Activation> ParseActivation(const std::string& name, float alpha) {
  if (name.empty()) return Activation();
  const ScalarOp* scalar = FindActivation(name);
  const FlatLoop loop = scalar ? FindFloatLoop(scalar->function) : nullptr;
  if (!loop) return Unimplemented("cannot fuse '", name, "'");
  return Activation{KindOf(scalar->function), alpha, loop};
}

StatusOr<FusedEpilogue> FusedEpilogue::Of(const KernelSetup& setup) {
  const Node& node = setup.node;
  FusedEpilogue epilogue;
  if (node.Has(kNative)) {
    const int64_t biases = node.attrs["num_biases"].integer();
    const int64_t residuals = node.attrs["num_residuals"].integer();
    GN_REQUIRE(biases <= 1 && residuals <= 1, "takes at most one bias and one residual");
    if (biases) epilogue.bias_ = kFirstArgument;
    if (residuals) epilogue.residual_ = kFirstArgument + biases;
    GN_ASSIGN_OR_RETURN(epilogue.activation_, ParseActivation(node.attrs["activation"].string(),
                                                              node.attrs["alpha"].real()));
  } else if (node.spec->FindAttr("fused_ops")) {
    GN_RETURN_IF_ERROR(epilogue.ParseFusedOps(node));
  } else {
    return epilogue;
  }
  const bool other_layout = node.attrs["data_format"].string() == "NCHW" ||
                            node.attrs["filter_format"].string().starts_with("OI");
  const int narrow_inputs = node.As<NarrowContraction>() ? 1 : 0;
  if (other_layout || std::ranges::count(setup.input_types, DType::kFloat) + narrow_inputs <
                          std::ssize(setup.input_types)) {
    return Unimplemented("fused ops need float32, float16 or bfloat16, with the channels last");
  }
  return epilogue;
}

Status FusedEpilogue::ParseFusedOps(const Node& node) {
  const std::vector<std::string>& ops = node.attrs["fused_ops"].strings();
  auto next = ops.begin();
  const auto take = [&](const char* op) {
    return next != ops.end() && *next == op && (++next, true);
  };
  int inputs = kFirstArgument;
  if (take("FusedBatchNorm")) {
    normalizes_ = true;
    inputs = kEnd;
  } else {
    if (take("BiasAdd")) bias_ = inputs++;
    if (take("Add")) residual_ = inputs++;
  }
  if (next != ops.end()) {
    GN_ASSIGN_OR_RETURN(activation_,
                        ParseActivation(*next++, node.attrs["leakyrelu_alpha"].real()));
  }
  if (next != ops.end()) return Unimplemented("cannot fuse '", *next, "' after an activation");
  GN_REQUIRE(node.inputs.size() == inputs, "its fused_ops need ", inputs, " inputs, not ",
             node.inputs.size());
  return OkStatus();
}

StatusOr<Epilogue> FusedEpilogue::Bind(const KernelContext& context, DimSpan shape,
                                       int64_t columns) const {
  if (normalizes_) {
    for (int i = kScale; i < kEnd; ++i) GN_RETURN_IF_ERROR(RequireRow(context, i, columns));
    return Epilogue();
  }
  Epilogue epilogue = {.activation = activation_};
  if (bias_ != kAbsent) {
    GN_RETURN_IF_ERROR(RequireRow(context, bias_, columns));
    epilogue.bias = context.input(bias_).data<float>();
  }
  if (residual_ != kAbsent) {
    const Tensor& residual = context.input(residual_);
    GN_REQUIRE(DimSpan(residual.shape()) == shape, "cannot add ", residual.ToString(),
               " to a result of the shape ", shape);
    epilogue.residual = residual.data<float>();
  }
  return epilogue;
}

const Tensor* FusedEpilogue::SpareResidual(const KernelContext& context) const {
  const bool spare = residual_ != kAbsent && context.is_expiring(residual_) &&
                     context.input(residual_).is_unique();
  return spare ? &context.input(residual_) : nullptr;
}

void FusedEpilogue::Finish(const KernelContext& context, Tensor& result) const {
  if (!normalizes_) return;
  const auto input = [&](int index) { return context.input(index).data<float>(); };
  const float epsilon = context.attr("epsilon").real();
  std::vector<float> scale(result.dim(-1));
  for (size_t c = 0; c < scale.size(); ++c) {
    scale[c] = input(kScale)[c] / std::sqrt(input(kVariance)[c] + epsilon);
  }
  float* values = result.mutable_data<float>();
  AddScaled({values, input(kMean), scale.data()}, nullptr, input(kOffset), result, context.pool());
  if (activation_.function)
    MapFloats(activation_.function, values, activation_.alpha, values, result.size());
}

}  // namespace grapnel
