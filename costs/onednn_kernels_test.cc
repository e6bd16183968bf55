#include "costs/onednn_kernels.h"

#include "costs/op_cost.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {
namespace {

constexpr char kInputs[] = R"(
  x = Placeholder(dtype=float32, shape=[8,4])
  image = Placeholder(dtype=float32, shape=[1,6,6,4])
  w = float32[4,4]{1}
  filter = float32[1,1,4,4]{1}
  v = float32[4]{1}
  c = float32[]{0.5}
  last = int32[1]{-1}
  product = MatMul(x, w)
  conv = Conv2D(image, filter, strides=[1,1,1,1], padding='SAME')
)";

// Those that compute "y", each with the variant that it runs.
std::string KernelsOf(absl::string_view graph) {
  GrapplerItem item(ParseModule(Str(kInputs, graph)));
  item.feeds = {{"x"}, {"image"}};
  item.fetches = {"y"};
  Workload workload = Must(BuildWorkload(item));
  LowerToOneDnnKernels(workload);
  std::string text;
  for (const KernelCall& call : DescribeKernels(workload)) {
    if (call.work.kind == WorkKind::kNone) continue;
    text += Str(text.empty() ? "" : " ", call.op, call.has_costly_activation ? "+function" : "",
                call.variant.empty() ? "" : Str("(", call.variant, ")"));
  }
  return text;
}

TEST(OneDnnKernels, FusesABiasAndAnActivationIntoAMatMul) {
  EXPECT_EQ(KernelsOf("b = BiasAdd(product, v)\n y = Relu(b)"), "_MklNativeFusedMatMul");
  EXPECT_EQ(KernelsOf("b = BiasAdd(product, v)\n y = Tanh(b)"), "_MklNativeFusedMatMul+function");
  EXPECT_EQ(KernelsOf("y = Relu(product)"), "MatMul Relu(after a layer)");
  EXPECT_EQ(KernelsOf("b = BiasAdd(product, v)\n y = Mul(b, product)"),
            "MatMul BiasAdd Mul(after a layer)");
  EXPECT_EQ(KernelsOf("y = MatMul(x, w, transpose_b=true)"), "MatMul(transposed b)");
}

TEST(OneDnnKernels, FusesGeluOnlyWithErf) {
  const auto gelu = [](const char* function) {
    return KernelsOf(Str("b = BiasAdd(product, v)\n s = Mul(b, c)\n e = ", function,
                         "(s)\n h = Mul(b, c)\n y = Mul(h, e)"));
  };
  EXPECT_EQ(gelu("Erf"), "_MklNativeFusedMatMul+function");
  EXPECT_NE(gelu("Erfc").find(" Erfc "), std::string::npos);
}

TEST(OneDnnKernels, FoldsScalesIntoAConvolutionButThenNoResidual) {
  const std::string residual = "\n r = AddV2(b, image)\n y = Relu(r)";
  EXPECT_EQ(KernelsOf("b = BiasAdd(conv, v)" + residual), "_FusedConv2D");
  EXPECT_EQ(KernelsOf("s = Mul(conv, v)\n b = AddV2(s, v)" + residual),
            "_FusedConv2D AddV2(after a layer) Relu");
}

TEST(OneDnnKernels, TakesNoScalarForABiasAndNoSwishAfterAScale) {
  EXPECT_EQ(KernelsOf("b = AddV2(conv, c)\n y = Relu(b)"), "Conv2D AddV2(after a layer) Relu");
  const std::string swish = "\n g = Sigmoid(b)\n y = Mul(b, g)";
  EXPECT_EQ(KernelsOf("b = BiasAdd(conv, v)" + swish), "_FusedConv2D+function");
  EXPECT_EQ(KernelsOf("s = Mul(conv, v)\n b = AddV2(s, v)" + swish),
            "_FusedConv2D _MklSwish(after a layer)");
}

TEST(OneDnnKernels, FusesALayerNorm) {
  EXPECT_EQ(KernelsOf(R"(
    mean = Mean(x, last, keep_dims=true)
    squares = SquaredDifference(x, mean)
    variance = Mean(squares, last, keep_dims=true)
    padded = AddV2(variance, c)
    inverse = Rsqrt(padded)
    scale = Mul(inverse, v)
    shift = Mul(mean, scale)
    offset = Sub(v, shift)
    scaled = Mul(x, scale)
    y = AddV2(scaled, offset))"),
            "_MklLayerNorm(broadcasts)");
}

}  // namespace
}  // namespace grapnel
