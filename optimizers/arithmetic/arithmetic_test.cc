#include "tests/rewrite_harness.h"

namespace grapnel {
namespace {

const std::string kX = "x = Placeholder(dtype=float32, shape=[?,4])\n";
const std::string kXZ = kX + "z = Placeholder(dtype=float32, shape=[4])\n";
const std::string kInts =
    "i = Placeholder(dtype=int32, shape=[4])\nj = Placeholder(dtype=int32, shape=[4])\n";
const std::string kCube = "x = Placeholder(dtype=float32, shape=[2,3,4])\n";

RewriteCase Fast(RewriteCase test) {
  test.fast_math = true;
  return test;
}

RewriteCase Portable(RewriteCase test) {
  test.target = Target::kPortable;
  return test;
}

TEST(ArithmeticTest, Algebra) {
  CheckRewrites(
      "arithmetic",
      {
          {"drop_unit_operand", kX + "c = float32[4]{1}\nm = Mul(c, x)\ny = Tanh(m)", "Tanh(x)"},
          {"drop_unit_operand", kX + "c = float32[2,1,4]{1}\ny = Mul(c, x)", ""},
          {"drop_unit_operand", kX + "c = float32[]{1}\ny = RealDiv(c, x)", ""},
          {"drop_zero_operand", kX + "c = float32[]{0}\nm = Sub(x, c)\ny = Tanh(m)", "Tanh(x)"},
          {"drop_zero_operand", kX + "c = float32[]{0}\ny = AddV2(x, c)", ""},
          {"cancel_involution", kX + "a = Neg(x)\nb = Neg(a)\ny = Tanh(b)", "Tanh(x)"},
          {"cancel_involution", kX + "a = Abs(x)\ny = Neg(a)", ""},
          {"drop_repeated_op", kX + "a = Relu(x)\nb = Relu(a)\ny = Tanh(b)", "Tanh(Relu(x))"},
          {"drop_repeated_op", kX + "a = Abs(x)\ny = Floor(a)", ""},
          {"absorb_negation", kXZ + "n = Neg(z)\ny = AddV2(n, x)", "Sub(x, z)"},
          {"absorb_negation", kXZ + "n = Neg(z)\ny = Sub(n, x)", ""},
          {"negate_constant_factor", kX + "n = Neg(x)\nc = float32[]{3}\ny = Mul(n, c)",
           "Mul(x, #)"},
          {"negate_constant_factor", kXZ + "n = Neg(x)\ny = Mul(n, z)", ""},
          {"power_to_square", kX + "c = float32[]{2}\ny = Pow(x, c)", "Square(x)"},
          {"power_to_square", kX + "c = float32[]{2}\ny = Pow(c, x)", ""},
          {"fuse_squared_difference", kXZ + "d = Sub(x, z)\ny = Square(d)",
           "SquaredDifference(x, z)"},
          {"fuse_squared_difference", kXZ + "y1 = Sub(x, z)\ny = Square(y1)", ""},
          {"division_to_multiplication", kX + "c = float32[]{8}\ny = RealDiv(x, c)", "Mul(x, #)"},
          {"division_to_multiplication", kX + "c = float32[]{3}\ny = RealDiv(x, c)", ""},
          {"invert_comparison", kInts + "l = Less(i, j)\ny = LogicalNot(l)", "GreaterEqual(i, j)"},
          {"invert_comparison", kXZ + "l = Less(x, z)\ny = LogicalNot(l)", ""},
          {"drop_cast", kX + "a = Cast(x, DstT=float64)\nb = Cast(a, DstT=float32)\ny = Tanh(b)",
           "Tanh(x)"},
          {"drop_cast", kInts + "a = Cast(i, DstT=float32)\ny = Cast(a, DstT=int32)", ""},
          {"choose_known_branch", kXZ + "c = bool[]{true}\ns = SelectV2(c, x, z)\ny = Tanh(s)",
           "Tanh(x)"},
          {"choose_known_branch", kXZ + "c = bool[]{false}\ny = SelectV2(c, x, z)", ""},
      });
}

TEST(ArithmeticTest, RulesForFiniteValuesRunOnlyUnderFastMath) {
  const std::vector<RewriteCase> tests = {
      {"drop_any_zero_operand", kX + "c = float32[]{0}\nm = AddV2(x, c)\ny = Tanh(m)", "Tanh(x)"},
      {"drop_any_zero_operand", kX + "c = float32[4]{0}\nm = BiasAdd(x, c)\ny = Tanh(m)",
       "Tanh(x)"},
      {"make_zeros", kX + "c = float32[]{0}\ny = Mul(x, c)", "ZerosLike(x)"},
      {"merge_constants", kX + "c = float32[]{2}\na = AddV2(x, c)\ny = AddV2(c, a)", "AddV2(x, #)"},
      {"hoist_common_factor", kXZ + "t = Tanh(z)\na = Mul(x, z)\nb = Mul(t, x)\ny = AddV2(a, b)",
       "Mul(AddV2(z, Tanh(z)), x)"},
  };
  for (const RewriteCase& test : tests)
    CheckRewrites("arithmetic", {Fast(test), {test.rule, test.graph, ""}});
  CheckRewrites(
      "arithmetic",
      {Fast({"drop_any_zero_operand", kX + "c = float32[]{0}\ny = Sub(c, x)", ""}),
       Fast({"make_zeros", kXZ + "y = Sub(x, z)", ""}),
       Fast({"merge_constants", kX + "c = float32[]{2}\na = Mul(x, c)\ny = AddV2(c, a)", ""}),
       Fast({"hoist_common_factor", kXZ + "a = Mul(x, x)\nb = Mul(z, z)\ny = AddV2(a, b)", ""})});
}

TEST(ArithmeticTest, Movement) {
  const std::string turn = kCube + "p = int32[3]{1, 2, 0}\nt = Transpose(x, p)\n";
  const std::string range = "b = int32[1]{1}\ne = int32[1]{2}\none = int32[1]{1}\n";
  const std::string pack = kCube + "n = Neg(x)\np = Pack(x, n)\n" + range;
  const std::string joined =
      kCube + "n = Neg(x)\nzero = int32[]{0}\nlast = int32[]{-1}\nc = ConcatV2(x, n, zero)\n";
  CheckRewrites(
      "arithmetic",
      {
          {"drop_identity_transpose", kX + "p = int32[2]{0, 1}\nt = Transpose(x, p)\ny = Tanh(t)",
           "Tanh(x)"},
          {"drop_identity_transpose", turn + "y = Tanh(t)", ""},
          {"compose_transposes", turn + "y = Transpose(t, p)", "Transpose(x, #)"},
          {"compose_transposes",
           turn + "r = Relu(t)\nq = int32[3]{2, 0, 1}\nu = Transpose(r, q)\ny = Tanh(u)",
           "Tanh(Relu(x))"},
          {"compose_transposes", turn + "s = Softmax(t)\ny = Transpose(s, p)", ""},
          {"transpose_to_reshape",
           "x = Placeholder(dtype=float32, shape=[?,1,4])\np = int32[3]{1, 0, 2}\ny = Transpose(x, "
           "p)",
           "Reshape(x, #)"},
          {"transpose_to_reshape", turn + "y = Tanh(t)", ""},
          {"drop_same_shape", kCube + "s = int32[3]{2, -1, 4}\nr = Reshape(x, s)\ny = Tanh(r)",
           "Tanh(x)"},
          {"drop_same_shape", kCube + "s = int32[3]{2, 4, 3}\ny = Reshape(x, s)", ""},
          {"drop_whole_slice",
           kCube + range + "s = StridedSlice(x, b, e, one, begin_mask=1)\ny = Tanh(s)", "Tanh(x)"},
          {"drop_whole_slice",
           kCube + range +
               "m = int32[1]{-1}\ny = StridedSlice(x, b, e, m, begin_mask=1, end_mask=1)",
           ""},
          {"collapse_reshapes",
           kCube + "s = int32[1]{24}\nr = Reshape(x, s)\nt = int32[2]{6, 4}\ny = Reshape(r, t)",
           "Reshape(x, #)"},
          {"collapse_reshapes", turn + "s = int32[1]{24}\ny = Reshape(t, s)", ""},
          {"cancel_squeeze",
           kCube + "a = int32[]{0}\ne = ExpandDims(x, a)\ns = Squeeze(e)\ny = Tanh(s)", "Tanh(x)"},
          {"cancel_squeeze", kCube + "s = int32[2]{1, 24}\nr = Reshape(x, s)\ny = Squeeze(r)", ""},
          {"drop_single_operand", kX + "s = AddN(x)\ny = Tanh(s)", "Tanh(x)"},
          {"drop_single_operand", kX + "y = AddN(x, x)", ""},
          {"flatten_concats", joined + "y = ConcatV2(c, x, zero)", "ConcatV2(x, Neg(x), x, #)"},
          {"flatten_concats", joined + "d = ConcatV2(n, x, zero)\ny = ConcatV2(c, d, last)", ""},
          {"pick_part", pack + "s = StridedSlice(p, b, e, one, shrink_axis_mask=1)\ny = Tanh(s)",
           "Tanh(Neg(x))"},
          {"pick_part",
           joined + "b = int32[3]{2, 0, 0}\ne = int32[3]{-1}\ns = Slice(c, b, e)\ny = Tanh(s)",
           "Tanh(Neg(x))"},
          {"pick_part",
           joined + "b = int32[3]{1, 0, 0}\ne = int32[3]{2, -1, -1}\ny = Slice(c, b, e)", ""},
          {"drop_trivial_reduction",
           "x = Placeholder(dtype=float32, shape=[3,1])\na = int32[]{1}\ny = Max(x, a)",
           "Squeeze(x)"},
          {"drop_trivial_reduction", kX + "a = int32[]{0}\ny = Max(x, a)", ""},
      });
}

const std::string kWeights = "w = float32[4,2]{1, -2, 3, 4, 0.5, 6, -7, 8}\n";
const std::string kTensordot = kCube + kWeights +
                               "flat = int32[2]{-1, 4}\nr = Reshape(x, flat)\nm = MatMul(r, "
                               "w)\nback = int32[3]{2, 3, 2}\nd = Reshape(m, back)\n";

TEST(ArithmeticTest, Products) {
  const std::string siblings =
      kX + kWeights + "v = float32[4,1]{1, 2, 3, 4}\na = MatMul(x, w)\ny = Tanh(a)\n";
  const std::string tied = "w = Placeholder(dtype=float32, shape=[5,4])\np = Pack(w)\n";
  const std::string biased = kTensordot + "b = float32[2]{1, 2}\ns = AddV2(d, b)\n";
  CheckRewrites(
      "arithmetic",
      {
          {"transpose_into_matmul",
           kX + "p = int32[2]{1, 0}\nt = Transpose(x, p)\ny = MatMul(t, x)", "MatMul(x, x)"},
          {"transpose_into_matmul",
           kCube + kWeights + "p = int32[3]{1, 0, 2}\nt = Transpose(x, p)\ny = BatchMatMulV2(t, w)",
           ""},
          {"drop_tensordot_reshapes", kTensordot + "y = Softmax(d)",
           "Softmax(BatchMatMulV2(x, #))"},
          Portable({"drop_tensordot_reshapes", kTensordot + "y = Softmax(d)", ""}),
          Portable({"flatten_batch_matmul", kCube + kWeights + "y = BatchMatMulV2(x, w)",
                    "Reshape(MatMul(Reshape(x, #), #), #)"}),
          {"flatten_batch_matmul", kCube + kWeights + "y = BatchMatMulV2(x, w)", ""},
          Portable({"flatten_batch_matmul",
                    "x = Placeholder(dtype=float32, shape=[?,?,4])\n"
                    "w = Placeholder(dtype=float32, shape=[2,4])\n"
                    "y = BatchMatMulV2(x, w, adj_y=true)",
                    "Reshape(MatMul(Reshape(x, #), w), ConcatV2(Slice(Shape(x), #, #), #, #))"}),
          {"drop_unit_batch_of_weights", kCube + "w = float32[1,4,2]{3}\ny = BatchMatMulV2(x, w)",
           "BatchMatMulV2(x, #)"},
          {"drop_unit_batch_of_weights", kCube + tied + "y = BatchMatMulV2(x, p, adj_y=true)",
           "BatchMatMulV2(x, w)"},
          {"drop_unit_batch_of_weights", kX + tied + "y = BatchMatMulV2(x, p, adj_y=true)", ""},
          {"drop_unit_batch_of_weights", kCube + "w = float32[2,4,2]{3}\ny = BatchMatMulV2(x, w)",
           ""},
          Portable({"move_bias_to_product", biased + "y = Softmax(s)",
                    "Softmax(Reshape(BiasAdd(MatMul(Reshape(x, #), #), #), #))"}),
          Portable({"move_bias_to_product",
                    kTensordot + "b = float32[2,1,1]{1, 2}\ny = AddV2(d, b)", ""}),
          Portable({"move_activation_to_product", biased + "y = Relu(s)",
                    "Reshape(Relu(BiasAdd(MatMul(Reshape(x, #), #), #)), #)"}),
          Portable({"move_activation_to_product", kTensordot + "y = Relu(d)", ""}),
          {"merge_siblings", siblings + "b = MatMul(x, v)\ny1 = Tanh(b)", "*"},
          {"merge_siblings", siblings + "n = Neg(x)\ny1 = MatMul(n, v)", ""},
      });
}

TEST(ArithmeticTest, LargeMatMulsBecomeConvolutionsForTensorFlow) {
  const auto dense = [](const char* shape, const char* rest) {
    std::string weights = "w = float32[32,33]{0";
    for (int i = 1; i < 32 * 33; ++i) weights += Str(", ", i % 7 - 3);
    return Str("x = Placeholder(dtype=float32, shape=", shape, ")\n", weights, "}\n", rest);
  };
  const char* rule = "product_to_convolution";
  const char* plain = "y = BatchMatMulV2(x, w)";
  CheckRewrites(
      "arithmetic",
      {
          Portable(
              {rule,
               dense("[?,32,32]",
                     "p = BatchMatMulV2(x, w)\nb = float32[33]{1}\ns = AddV2(p, b)\ny = Relu(s)"),
               "Reshape(Relu(BiasAdd(Conv2D(Reshape(x, #), #), #)), #)"}),
          Portable({rule, dense("[?,4,8,33]", "p = BatchMatMulV2(x, w, adj_y=true)\ny = Neg(p)"),
                    "Neg(Conv2D(x, #))"}),
          Portable({rule, dense("[?,3,32]", plain), ""}),
          Portable({rule, dense("[2,?,32]", plain), ""}),
          Portable({rule, dense("[?,32,32]", plain) + "\ny1 = Neg(w)", ""}),
          {rule, dense("[?,32,32]", plain), ""},
      });
  CheckRewrite(
      "arithmetic,+product_to_convolution",
      Portable({rule, dense("[?,?,32]", plain),
                "Reshape(Conv2D(Reshape(x, #), #), ConcatV2(Slice(Shape(x), #, #), #, #))"}));
}

TEST(ArithmeticTest, Einsum) {
  const std::string turn = kCube + "p = int32[3]{1, 2, 0}\n";
  CheckRewrites(
      "arithmetic",
      {
          {"absorb_input_transpose",
           turn + "t = Transpose(x, p)\ny = Einsum(t, x, equation='bca,abc->b')", "Einsum(x, x)"},
          {"absorb_input_transpose",
           turn + "t = Transpose(x, p)\ny = Einsum(t, equation='...a->a...')", ""},
          {"absorb_output_transpose",
           turn + "e = Einsum(x, x, equation='abc,dbc->abd')\ny = Transpose(e, p)", "Einsum(x, x)"},
          {"absorb_output_transpose",
           turn + "y1 = Einsum(x, x, equation='abc,dbc->abd')\ny = Transpose(y1, p)", ""},
          {"lower_weight_einsum",
           kCube + "w = float32[2,4]{1, 2, 3, 4, 5, 6, 7, 8}\ny = Einsum(x, w, "
                   "equation='...c,dc->...d')",
           "BatchMatMulV2(x, #)"},
          {"lower_weight_einsum", kCube + kWeights + "y = Einsum(x, w, equation='abc,ca->ab')", ""},
          {"lower_batch_einsum", kCube + "y = Einsum(x, x, equation='bmk,bnk->bmn')",
           "BatchMatMulV2(x, x)"},
          {"lower_batch_einsum", kCube + "y = Einsum(x, x, equation='mbk,nbk->bmn')", ""},
      });
}

TEST(ArithmeticTest, SlicesMoveTowardTheirSources) {
  const std::string row =
      "b = int32[2]{0, 1}\ne = int32[2]{0, 2}\none = int32[2]{1}\n"
      "y = StridedSlice(s, b, e, one, begin_mask=1, end_mask=1, shrink_axis_mask=2)";
  const std::string centre =
      "t = Tanh(d)\nmean = Mean(t, axis, keep_dims=true)\ns = Sub(t, mean)\n";
  CheckRewrites(
      "arithmetic",
      {
          Portable({"push_slice", kTensordot + "axis = int32[]{-1}\n" + centre + row, "*"}),
          {"push_slice", kCube + "t = Tanh(x)\ns = Softmax(t)\n" + row,
           "Squeeze(Softmax(Tanh(Slice(x, #, #))))"},
          {"push_slice", kCube + "d = Neg(x)\naxis = int32[]{1}\n" + centre + row, "*"},
          {"push_slice", kCube + "s = Tanh(x)\ny1 = Neg(s)\n" + row, ""},
      });
}

std::string Lookups(const std::vector<int>& columns) {
  std::string graph =
      "ids = Placeholder(dtype=int32, shape=[?,5,2])\nzero = int32[]{0}\none = int32[]{1}\nsteps = "
      "int32[2]{1}\n";
  std::string means;
  for (const int i : columns) {
    graph += Str("at", i, " = int32[2]{0, ", i, "}\ntable", i, " = float32[2,2]{1, 2, 3, ", i,
                 "}\ns", i, " = StridedSlice(ids, at", i, ", at", i,
                 ", steps, begin_mask=1, end_mask=1, shrink_axis_mask=2)\ng", i,
                 " = GatherV2(table", i, ", s", i, ", zero)\nm", i, " = Mean(g", i, ", one)\n");
    means += Str("m", i, ", ");
  }
  return Str(graph, "y = ConcatV2(", means, "one)");
}

TEST(ArithmeticTest, LikeBranchesRunAsOne) {
  CheckRewrites("arithmetic", {
                                  {"batch_branches", Lookups({0, 1, 2, 3, 4}), "*"},
                                  {"batch_branches", Lookups({1, 2, 3, 4, 0}), "*"},
                                  {"batch_branches", Lookups({0, 2, 1, 3, 4}), ""},
                              });
}

}  // namespace
}  // namespace grapnel
