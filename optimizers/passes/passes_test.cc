#include "tests/rewrite_harness.h"

namespace grapnel {
namespace {

// A graph with the input x.
std::string WithX(const char* text) {
  return Str("x = Placeholder(dtype=float32, shape=[?,4])\n", text);
}

// A branch on p, which gives -x or |x|.
std::string BranchOn(const char* predicate) {
  return WithX(predicate) + R"(
    s = Switch(x, p)
    a = Neg(s)
    b = Abs(s:1)
    m = Merge(a, b)
    y = Relu(m)
    y1 = Identity(m:1))";
}

constexpr char kCounter[] = R"(
    v = VarHandleOp(dtype=float32, shape=[])
    one = float32[]{1}
    init = AssignVariableOp(v, one)
)";

TEST(Pruning, RemovesWhatNoNameNeeds) {
  CheckRewrites(
      "pruning",
      {{"remove_unneeded_nodes", WithX("y = Neg(x)\n unused = Abs(x)"), "Neg(x)"},
       {"remove_unneeded_nodes", WithX("a = Abs(x)\n y = Neg(x, ^a)"), ""},
       {"remove_gradient_marker", WithX("a = StopGradient(x)\n y = Neg(a)"), "Neg(x)"},
       {"remove_gradient_marker", WithX("a = StopGradient(x)\n y = Neg(a)"), "", Target::kPortable},
       {"remove_gradient_marker", WithX("a = Neg(x)\n y = Abs(a)"), ""}});
}

TEST(Function, InlinesCallsWithTheirEffects) {
  const std::string bump = R"(
    c = StatefulPartitionedCall(x, v, f=Bump, Tout=[float32])
    r = ReadVariableOp(v, ^c, dtype=float32)
    y = Mul(c, r)
    function Bump(a: float32, h: resource) -> (n) {
      step = float32[]{2}
      add = AssignAddVariableOp(h, step)
      n = Neg(a)
    })";
  const char* recursive = R"(
    zero = int32[]{0}
    y = PartitionedCall(x, zero, f=F, Tout=[float32])
    function F(a: float32, n: int32) -> (r) {
      r = If(n, a, n, then_branch=F, else_branch=G, Tout=[float32])
    }
    function G(a: float32, n: int32) -> (r) {
      r = Neg(a)
    })";
  const Module inlined = CheckRewrite("function", {"inline_call", WithX(kCounter) + bump, "*"});
  EXPECT_EQ(CountOps(inlined.graph, "AssignAddVariableOp"), 1);
  CheckRewrite("function", {"inline_call", WithX(recursive), ""});
}

TEST(Function, MarkedCallsStayUnlessTheMarkIsForAnAbsentCompiler) {
  const auto call = [](const char* marks) {
    return Str(WithX("y = PartitionedCall(x, f=F, Tout=[float32], "), marks, R"()
      function F(a: float32) -> (r) {
        r = Neg(a)
      })");
  };
  const std::string compiled = call("_noinline=true, _XlaMustCompile=true");
  CheckRewrites("function", {{"inline_call", call("_noinline=true"), ""},
                             {"inline_call", compiled, "", Target::kPortable},
                             {"inline_call", compiled, "*"}});
}

TEST(Function, AnUnknownOpThatIsReadStaysInAFunctionOfAWrittenGraph) {
  const std::string text = WithX(R"(
      y = PartitionedCall(x, f=F, Tout=[float32])
      function F(a: float32) -> (r) {
        u = Frobnicate(a)
        r = Neg(u, T=float32)
      })");
  for (const Target::Kind target : {Target::kPortable, Target::kNative}) {
    GrapplerItem item = ParseItem(text);
    Must(Optimize(item, PassSettings::Default(), TestContext(target)));
    EXPECT_EQ(CountOps(item.module.graph, "Frobnicate"), target == Target::kNative ? 1 : 0);
  }
}

TEST(Function, GivesEachBranchItsOwnFunctionsAndConstants) {
  const std::string start = WithX(R"(
    p = Placeholder(dtype=bool, shape=[])
    c = float32[]{2}
    function F(a: float32, b: float32) -> (r) {
      r = Mul(a, b)
    }
    function G(a: float32, b: float32) -> (r) {
      r = Sub(a, b)
    }
  )");
  const char* branches = "then_branch=F, else_branch=G, Tout=[float32])\n";
  const std::string once = Str(start, "y = If(p, x, c, ", branches);
  const std::string twice = Str(once, "y1 = If(p, x, x, ", branches);
  CheckRewrites("function",
                {{"specialize_function", twice, "*"}, {"specialize_function", once, ""}});
  CheckRewrites("constfold", {{"sink_constant_argument", once, "*"},
                              {"sink_constant_argument", twice, ""},
                              {"call_taken_branch", once, ""}});
}

TEST(CommonSubgraphs, MergesOnlyTheSameComputation) {
  CheckRewrites(
      "common_subgraph_elimination",
      {{"merge_duplicate", WithX("n = Neg(x)\n a = Mul(x, n)\n b = Mul(n, x)\n y = Sub(a, b)"),
        "Sub(Mul(x, Neg(x)), Mul(x, Neg(x)))"},
       {"merge_duplicate", WithX("n = Neg(x)\n a = Sub(x, n)\n b = Sub(n, x)\n y = Mul(a, b)"), ""},
       {"merge_duplicate", "a = float32[]{0}\n b = float32[]{-0.0}\n y = Pack(a, b)", ""},
       {"merge_duplicate", R"(s = int32[1]{2}
          a = RandomUniform(s, dtype=float32, seed=1)
          b = RandomUniform(s, dtype=float32, seed=1)
          y = Sub(a, b))",
        ""}});
}

TEST(ConstantFolding, FoldsWhatIsKnownAndSmall) {
  const char* tile = "a = float32[2]{1, 2}\n n = int32[1]{20000}\n y = Tile(a, n)";
  const char* by_default = R"(a = float32[]{2}
    d = PlaceholderWithDefault(a, shape=[])
    y = Neg(d))";
  CheckRewrites("constfold",
                {{"fold_node", "a = float32[40,40]{0.5}\n y = MatMul(a, a)", "#"},
                 {"fold_node", tile, "#"},
                 {"fold_node", tile, "", Target::kPortable},
                 {"take_unfed_default", by_default, "#"},
                 {"take_unfed_default", by_default, "", Target::kPortable},
                 {"forward_constant", WithX("a = float32[]{2}\n b = Identity(a)\n y = Mul(x, b)"),
                  "Mul(x, #)"},
                 {"forward_constant", WithX("b = Identity(x)\n y = Mul(x, b)"), ""},
                 {"materialize_known_value", WithX("n = Neg(x)\n y = Rank(n)"), "#"},
                 {"materialize_known_value", WithX("y = Size(x)"), ""}});
}

TEST(ConstantFolding, RemovesDeadBranches) {
  const char* functional = R"(
    p = bool[]{0}
    y = If(p, x, then_branch=F, else_branch=G, Tout=[float32])
    function F(a: float32) -> (r) {
      r = Abs(a)
    }
    function G(a: float32) -> (r) {
      r = Neg(a)
    })";
  CheckRewrites("function,constfold,dependency",
                {{"narrow_merge", BranchOn("p = bool[]{1}"), "Relu(Abs(x))"},
                 {"bypass_switch", BranchOn("p = bool[]{0}"), "Relu(Neg(x))"},
                 {"narrow_merge", BranchOn("p = Placeholder(dtype=bool, shape=[])"), ""},
                 {"bypass_switch", BranchOn("p = Placeholder(dtype=bool, shape=[])"), ""},
                 {"call_taken_branch", WithX(functional), "Identity(Neg(x))"}});
}

TEST(Shape, UsesSymbols) {
  const auto reshaped = [](const char* sizes) {
    return Str(R"(x = Placeholder(dtype=float32, shape=[?])
        rows = Size(x)
        open = int32[]{-1}
        square = Pack(rows, rows)
        filled = BroadcastTo(x, square)
        flat = int32[1]{-1}
        line = Reshape(filled, flat)
        target = Pack()",
               sizes, ")\n r = Reshape(line, target)\n y = Shape(r)");
  };
  const auto counted = [](const char* limit, const char* step) {
    return Str("i = Placeholder(dtype=int32, shape=[])\n one = int32[]{1}\n two = int32[]{2}\n",
               "limit = ", limit, "\n y = Range(i, limit, ", step, ")");
  };
  const char* split_heads = R"(
    s = Shape(x)
    u = Unpack(s, num=2)
    two = int32[]{2}
    t = Pack(u, two, two)
    y = Reshape(x, t))";
  const char* other = "z = Placeholder(dtype=float32, shape=[?,?])\n s = Shape(z)\n";
  CheckRewrites(
      "shape",
      {{"fix_reshape_target", WithX(split_heads), "Reshape(x, #)"},
       {"fix_reshape_target", Str(other, "n = Neg(z)\n y = Reshape(n, s)"), ""},
       {"remove_idle_reshape", WithX("t = int32[2]{-1, 4}\n r = Reshape(x, t)\n y = Neg(r)"),
        "Neg(x)"},
       {"remove_idle_reshape", WithX("t = int32[2]{-1, 2}\n y = Reshape(x, t)"), ""},
       {"count_elements", WithX("s = Shape(x)\n a = int32[1]{0}\n y = Prod(s, a)"), "Size(x)"},
       {"count_elements", WithX("s = Shape(x)\n a = int32[0]{}\n y = Prod(s, a)"), ""},
       {"take_shape_of_source", WithX("t = Tanh(x)\n y = Shape(t)"), "Shape(x)"},
       {"take_shape_of_source", WithX("c = float32[2,1,1]{1}\n t = Mul(x, c)\n y = Shape(t)"), ""},
       {"take_shape_of_source", reshaped("rows, rows"), "*"},
       {"take_shape_of_source", reshaped("rows, open"), ""},
       {"offset_constant_range", counted("AddV2(two, i)", "one"), "AddV2(i, #)"},
       {"offset_constant_range", counted("AddV2(i, two)", "two"), ""},
       {"offset_constant_range", counted("AddV2(i, i)", "one"), ""},
       {"skip_gradient_axes", WithX("s = Shape(x)\n y = BroadcastGradientArgs(s, s)"), "*"},
       {"skip_gradient_axes",
        WithX("s = Shape(x)\n t = int32[1]{4}\n y = BroadcastGradientArgs(s, t)"), ""}});
}

TEST(Dependency, KeepsOnlyEdgesThatMatter) {
  const std::string bumped = WithX(kCounter) + "add = AssignAddVariableOp(v, one)\n";
  const std::string waited = bumped + "a = Tanh(x)\n b = Sin(x)\n n = Mul(a, b, ^add)\n";
  CheckRewrites(
      "dependency",
      {{"remove_identity", WithX("a = Identity(x)\n y = Neg(a)"), "Neg(x)"},
       {"remove_identity", WithX("y = Identity(x)"), ""},
       {"skip_identity", bumped + "a = Identity(x, ^add)\n b = Neg(x, ^add)\n y = Mul(a, b)",
        "Mul(x, Neg(x))"},
       {"skip_identity", bumped + "a = Identity(x, ^add)\n y = Mul(a, x)", ""},
       {"drop_implied_control", WithX("a = Neg(x)\n b = Abs(x)\n y = Relu(b, ^a)\n y1 = Exp(a)"),
        ""},
       {"bypass_control_node", bumped + "y1 = Neg(x, ^add)\n y = Abs(x, ^y1)", ""},
       {"reduce_to_no_op", waited + "y = Neg(x, ^n)\n y1 = Abs(x, ^n)\n y2 = Exp(x, ^n)", "*"},
       {"reduce_to_no_op", waited + "y = Neg(n)\n y1 = Abs(x, ^n)\n y2 = Exp(x, ^n)", ""},
       {"release_constant", bumped + "c = Const(^add, value=float32[]{2})\n y = Mul(x, c)", ""},
       {"drop_covered_control", WithX("c = float32[]{1}\n y = Neg(x, ^c)"), "Neg(x)"},
       {"drop_covered_control", bumped + "y = Neg(x, ^add)", ""},
       {"drop_implied_control", WithX("a = Neg(x)\n b = Abs(a)\n y = Relu(b, ^a)"), "*"},
       {"bypass_control_node", bumped + "n = NoOp(^add)\n y = Neg(x, ^n)", "Neg(x)"},
       {"release_constant", bumped + R"(c = Const(^add, value=float32[]{2})
          b = Neg(x, ^add)
          y = Mul(b, c))",
        "*"}});
}

TEST(Layout, MovesConvolutionsToNhwc) {
  const char* nchw = R"(
    x = Placeholder(dtype=float32, shape=[?,2,5,4])
    w = Placeholder(dtype=float32, shape=[2,2,2,2])
    c = Conv2D(x, w, strides=[1,1,2,1], padding='SAME', data_format='NCHW')
    b = float32[2,1,1]{1, -1}
    s = AddV2(c, b)
    r = Relu(s)
    axis = int32[]{1}
    j = ConcatV2(r, c, axis)
    y = MaxPool(j, ksize=[1,1,2,1], strides=[1,1,1,2], padding='VALID', data_format='NCHW'))";
  const char* nhwc = R"(
    x = Placeholder(dtype=float32, shape=[1,3,3,2])
    y = MaxPool(x, ksize=[1,2,2,1], strides=[1,1,1,1], padding='VALID'))";
  EXPECT_EQ(CountOps(CheckRewrite("layout", {"convert_to_nhwc", nchw, "*"}).graph, "Transpose"), 2);
  const std::string turned = Str(nhwc, "\n p = int32[4]{0, 3, 1, 2}\n t = Transpose(y, p)\n");
  CheckRewrites("layout", {{"convert_to_nhwc", nhwc, ""},
                           {"sink_layout_transpose", turned + "y1 = Relu(t)", "*"},
                           {"sink_layout_transpose", turned + "y1 = Softmax(t)", ""},
                           {"cancel_layout_transposes",
                            turned + "q = int32[4]{0, 2, 3, 1}\n y1 = Transpose(t, q)", "*"},
                           {"cancel_layout_transposes", turned + "y1 = Transpose(t, p)", ""}});
}

TEST(OptionalPasses, RewriteOnlyWhatTheyAreFor) {
  const char* dense = R"(w = Placeholder(dtype=float32, shape=[4,2])
    p = MatMul(x, w)
    r = Relu(p)
    y = Exp(r))";
  CheckRewrites("auto_mixed_precision",
                {{"follow_narrow_inputs", WithX(dense), "Exp(Cast(Relu(MatMul(Cast(x), Cast(w)))))",
                  Target::kNative, false, 0.05},
                 {"narrow_contraction", "a = float64[2,2]{1}\n y = MatMul(a, a)", ""},
                 {"follow_narrow_inputs", WithX("y = Relu(x)"), ""}});
  const Module fused =
      CheckRewrite("auto_mixed_precision,remap",
                   {"narrow_contraction", WithX(dense), "*", Target::kNative, false, 0.05});
  EXPECT_EQ(CountOps(fused.graph, "_NativeMatMul"), 1);
  CheckRewrites(
      "debug_stripper",
      {{"strip_debug_op", WithX("y = CheckNumerics(x, message='m')"), "Identity(x)"},
       {"strip_debug_op", WithX("t = bool[]{1}\n a = Assert(t, x)\n y = Neg(x, ^a)"), "*"},
       {"strip_debug_op", WithX("y = Neg(x)"), ""}});
  const std::string two = R"(a = Placeholder(dtype=float32, shape=[2,3])
    b = Placeholder(dtype=float32, shape=[4])
    y = Tanh(a)
  )";
  const Module shared =
      CheckRewrite("scoped_allocator", {"share_buffer", two + "y1 = Tanh(b)", "*"});
  EXPECT_EQ(CountOps(shared.graph, "Tanh"), 1);
  CheckRewrites("scoped_allocator",
                {{"share_buffer", two + "y1 = Tanh(y)", ""},
                 {"share_buffer", two + "y1 = Tanh(b)", "", Target::kPortable}});
}

OptimizeReport RunPasses(GrapplerItem& item, const char* spec, const PassContext& context) {
  PassSettings settings = Must(PassSettings::Parse(spec));
  settings.fail_on_errors = true;
  return Must(Optimize(item, settings, context));
}

const Node& NodeNamed(const GrapplerItem& item, const char* name) {
  return item.module.graph.node(Must(item.module.graph.ResolveNode(name)));
}

TEST(PinToHost, MovesSizeArithmeticOffTheGpu) {
  GrapplerItem item = ParseItem(WithX("s = Shape(x)\n y = Neg(s)\n y1 = Neg(x)"));
  PassContext context = TestContext();
  EXPECT_EQ(RunPasses(item, "pin_to_host", context).rewrites, 0);
  context.target = Target(Target::kNative, std::vector<std::string>{"/device:GPU:0"});
  RunPasses(item, "pin_to_host", context);
  EXPECT_EQ(NodeNamed(item, "y").device, "/device:CPU:0");
  EXPECT_EQ(NodeNamed(item, "y1").device, "");
}

TEST(ImplementationSelector, PicksTheFunctionForTheDevice) {
  GrapplerItem item = ParseItem(WithX(R"(
    y = PartitionedCall(x, f=GPU, Tout=[float32])
    function GPU(a: float32) -> (r) {
      r = Neg(a)
    }
    function CPU(a: float32) -> (r) {
      r = Abs(a)
    })"));
  for (auto& [name, function] : item.module.functions) {
    auto marked = std::make_shared<Function>(*function);
    marked->attrs = {{"api_implements", "f"}, {"api_preferred_device", name}};
    function = marked;
  }
  RunPasses(item, "pruning,implementation_selector", TestContext());
  EXPECT_EQ(NodeNamed(item, "y").attrs["f"].function().name, "CPU");
}

TEST(AutoParallel, AveragesTheReplicasGradients) {
  const GrapplerItem plain = ParseItem(Str(kCounter, R"(
    r = ReadVariableOp(v, dtype=float32)
    g = Square(r)
    rate = float32[]{0.25}
    step = ResourceApplyGradientDescent(v, rate, g)
    y = ReadVariableOp(v, ^step, dtype=float32))"));
  GrapplerItem item = plain;
  RunPasses(item, "autoparallel", TestContext());
  EXPECT_EQ(CountOps(item.module.graph, "Square"), 2);
  EXPECT_EQ(CountOps(item.module.graph, "ResourceApplyGradientDescent"), 1);
  EXPECT_TRUE(SameResults(item, plain));
}

TEST(AutoParallel, AveragesWhatIsSubtractedUnlessItFollowsAnotherUpdate) {
  for (const bool follows_update : {false, true}) {
    const GrapplerItem plain =
        ParseItem(Str(kCounter, "moment = AssignAddVariableOp(v, one)\n", "r = ReadVariableOp(v, ",
                      follows_update ? "^moment, " : "", R"(dtype=float32)
      g = Square(r)
      step = AssignSubVariableOp(v, g)
      y = ReadVariableOp(v, ^step, dtype=float32))"));
    GrapplerItem item = plain;
    RunPasses(item, "autoparallel", TestContext());
    EXPECT_EQ(CountOps(item.module.graph, "Square"), follows_update ? 1 : 2);
    EXPECT_TRUE(SameResults(item, plain));
  }
}

TEST(Freeze, TurnsReadsIntoConstantsEverywhere) {
  const GrapplerItem plain = ParseItem(WithX(R"(
    v = VarHandleOp(dtype=float32, shape=[2])
    old = VariableV2(dtype=float32, shape=[])
    written = VarHandleOp(dtype=float32, shape=[])
    values = float32[2]{2, 3}
    half = float32[]{0.5}
    a = AssignVariableOp(v, values)
    b = Assign(old, half)
    c = AssignVariableOp(written, half)
    init = NoOp(^a, ^b, ^c)
    zero = int32[]{0}
    loop = While(zero, x, v, written, cond=More, body=Step)
    y = Mul(loop:1, old)
    y1 = ReadVariableOp(loop:2, dtype=float32)
    function More(i: int32, s: float32, h: resource, g: resource) -> (less) {
      two = int32[]{2}
      less = Less(i, two)
    }
    function Step(i: int32, s: float32, h: resource, g: resource) -> (plus, scaled, h, g) {
      one = int32[]{1}
      plus = AddV2(i, one)
      w = ResourceGather(h, i, dtype=float32)
      add = AssignAddVariableOp(g, w)
      total = ReadVariableOp(g, ^add, dtype=float32)
      scaled = Mul(s, total)
    })"));
  EXPECT_EQ(Must(ReadOnlyVariables(plain)), (std::vector<std::string>{"v", "old"}));
  GrapplerItem item = plain;
  item.init = {{"c"}};
  PassContext context = TestContext();
  context.variable_values = {{"v", ParseTensor("float32[2]{2, 3}")},
                             {"old", ParseTensor("float32[]{0.5}")}};
  RunPasses(item, "none", context);
  EXPECT_TRUE(SameResults(item, plain));
}

}  // namespace
}  // namespace grapnel
