#include "kernels/compute/simd/isa.h"
#include "tests/rewrite_harness.h"

namespace grapnel {
namespace {

std::string Input(absl::string_view name, absl::string_view shape) {
  return Str(name, " = Placeholder(dtype=float32, shape=", shape, ")\n");
}

TEST(GradientForms, AddInPairs) {
  const std::string inputs = Input("a", "[2,5]") + Input("b", "[2,5]") + Input("w", "[5,5]");
  constexpr char kRule[] = "add_in_pairs";
  CheckRewrites("remap",
                {{kRule, inputs + "e = Exp(a)\n y = AddN(a, b, e)", "_FusedElementwise(a, b)"},
                 {kRule, inputs + "p = MatMul(a, w)\n y = AddN(b, p)", "_NativeMatMul(a, w, b)"},
                 {kRule, Input("a", "[?]") + Input("b", "[?]") + "y = AddN(a, b)", ""},
                 {kRule, inputs + "y = AddN(a, b)", "", Target::kPortable}});
}

TEST(GradientForms, BroadcastLast) {
  const std::string start = Input("g", "[1,5]") + Input("x", "[4,5]") + R"(
      count = float32[]{4}
      times = int32[2]{4, 1}
      t = Tile(g, times)
  )";
  constexpr char kRule[] = "broadcast_last";
  CheckRewrites(
      "remap",
      {{kRule, start + "y = Sub(x, t)", "Sub(x, g)"},
       {kRule, start + "y = Exp(t)", "BroadcastTo(Exp(g), #)"},
       {kRule, start + "m = RealDiv(t, count)\n y = Mul(m, x)", "Mul(RealDiv(g, #), x)"},
       {kRule, start + "y = Exp(t)\n y1 = Neg(t)", ""},
       {kRule, start + "y = ReluGrad(t, x)", ""},
       {kRule,
        start + Input("h", "[2,5]") + "two = int32[2]{2, 1}\n u = Tile(h, two)\n y = Sub(x, u)",
        ""},
       {kRule, start + "y = Sub(x, t)", "", Target::kPortable}});
}

TEST(GradientForms, SumProductsInOneMatMul) {
  const auto sum = [](const char* b, const char* flags, const char* axes, bool keeps = false) {
    return Input("a", "[2,3,4,5]") + Input("b", b) +
           Str("p = BatchMatMulV2(a, b, ", flags, ")\n axes = ", axes,
               "\n y = Sum(p, axes, keep_dims=", keeps ? "true)" : "false)");
  };
  constexpr char kRule[] = "sum_products_in_one_matmul", kBatch[] = "int32[2]{1, 0}";
  CheckRewrites("remap", {{kRule, sum("[2,3,4,6]", "adj_x=true", kBatch),
                           "MatMul(Reshape(a, #), Reshape(b, #))"},
                          {kRule, sum("[2,3,4,6]", "adj_x=true", kBatch, true), "*"},
                          {kRule, sum("[2,1,4,6]", "adj_x=true", kBatch), ""},
                          {kRule, sum("[2,3,4,6]", "adj_x=true", "int32[2]{0, 2}"), ""},
                          {kRule, sum("[2,3,4,6]", "adj_x=true", "int32[1]{0}"), ""},
                          {kRule, sum("[2,3,6,4]", "adj_x=true, adj_y=true", kBatch), ""},
                          {kRule, sum("[2,3,5,6]", "adj_x=false", kBatch), ""}});
}

std::string SumOf(const char* shape, const char* other, const char* axes, const char* last) {
  return Input("a", shape) + Input("b", other) +
         Str("d = SquaredDifference(a, b)\n axes = int32", axes, "\n", last);
}

TEST(SumFusion, TakesLongSumsOverTheFirstOrTheLastAxes) {
  constexpr char kRule[] = "fuse_sum", kFused[] = "_FusedSum(a, b)", kSum[] = "y = Sum(d, axes)";
  constexpr char kShape[] = "[5,67,100]";
  CheckRewrites(
      "remap",
      {{kRule, SumOf(kShape, "[100]", "[2]{1, 0}", "y = Mean(d, axes, keep_dims=true)"), kFused},
       {kRule, SumOf(kShape, "[5,67,1]", "[1]{-1}", "y = Mean(d, axes)"), kFused},
       {kRule, SumOf(kShape, "[100]", "[1]{1}", kSum), ""},
       {kRule, SumOf(kShape, "[100]", "[2]{0, 2}", kSum), ""},
       {kRule, SumOf(kShape, "[100]", "[1]{0}", kSum), ""},
       {kRule, SumOf("[2,3,4]", "[4]", "[1]{2}", kSum), ""},
       {kRule, SumOf(kShape, "[100]", "[1]{2}", "y = Max(d, axes)"), ""},
       {kRule, SumOf(kShape, "[100]", "[1]{2}", "y = Sum(d, axes)\n y1 = Neg(d)"), ""},
       {kRule, SumOf(kShape, "[100]", "[1]{2}", kSum), "", Target::kPortable}});
}

TEST(SumFusion, TakesAnySizesOnRequest) {
  const char* const cases[][3] = {
      {"[?,?,?]", "[?,1,?]", "[2]{0, 1}"}, {"[?,?,?]", "[?,?,1]", "[2]{1, 2}"},
      {"[0,3]", "[3]", "[1]{0}"},          {"[3,0]", "[1]", "[1]{1}"},
      {"[3,2100]", "[3,1]", "[1]{0}"},     {"[3,2100]", "[2100]", "[1]{1}"},
      {"[700,50]", "[]", "[2]{0, 1}"},     {"[900,3]", "[900,1]", "[1]{1}"}};
  for (const auto& [a, b, axes] : cases) {
    CheckRewrite("remap,+fuse_sum",
                 {"fuse_sum", SumOf(a, b, axes, "y = Mean(d, axes)"), "_FusedSum(a, b)"});
  }
}

// Operands that are whole, repeated and computed, on either side, in blocks and in a tail.
TEST(ElementwiseFusion, KeepsEveryBitInRegisters) {
  const std::string graph =
      Input("a", "[3,301]") + Input("b", "[3,301]") + Input("c", "[3,1]") + R"(
      three = float32[]{3}
      s1 = Sub(a, c)
      s2 = Mul(b, s1)
      s3 = Pow(s2, three)
      s4 = Sub(b, s3)
      s5 = Mul(s4, s4)
      s6 = Sqrt(s5)
      s7 = Neg(a)
      s8 = Tanh(s7)
      s9 = Relu6Grad(s6, s8)
      s10 = SquaredDifference(c, s9)
      y = RealDiv(s10, three))";
  for (const Isa isa : SupportedIsas()) {
    const ScopedIsa scope(isa);
    CheckRewrite("remap",
                 {.rule = "fuse_elementwise", .graph = graph, .expected = "*", .tolerance = 0});
  }
}

TEST(ElementwiseFusion, LeavesAGradientWhoseShapesMayDiffer) {
  CheckRewrite("remap",
               {"fuse_elementwise",
                Input("a", "[?]") + Input("b", "[?]") + "e = Exp(a)\n y = ReluGrad(e, b)", ""});
}

TEST(IdleWaits, GoOnlyWhereTheyOrderNoEffect) {
  const std::string start = Input("x", "[3]") + R"(
      v = VarHandleOp(dtype=float32, shape=[3], shared_name='v')
      values = float32[3]{1, 2, 3}
      init = AssignVariableOp(v, values)
      before = ReadVariableOp(v, dtype=float32)
      scaled = Mul(before, x)
  )";
  const std::string update = R"(
      update = AssignAddVariableOp(v, step)
      y = Identity(x, ^update))";
  constexpr char kRule[] = "drop_idle_wait";
  CheckRewrites(
      "remap",
      {{kRule, start + "e = Exp(before, ^scaled)\n step = Sub(e, scaled)" + update, "*"},
       {kRule,
        start + "two = Const(^scaled, value=float32[]{2})\n step = Mul(scaled, two)" + update, "*"},
       {kRule, start + "step = Exp(x, ^scaled)" + update + "\n y1 = Neg(scaled)", ""},
       {kRule, start + "two = Const(^scaled, value=float32[]{2})\n step = Mul(x, two)" + update,
        ""},
       {kRule, start + "e = Exp(before, ^scaled)\n step = Sub(e, scaled)" + update, "",
        Target::kPortable}});
}

}  // namespace
}  // namespace grapnel
