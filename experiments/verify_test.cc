#include "experiments/verify.h"

#include "clusters/single_machine.h"
#include "experiments/ab.h"
#include "grappler/request_set.h"
#include "optimizers/pass_run.h"
#include "optimizers/rule.h"
#include "tests/rewrite_harness.h"

namespace grapnel {
namespace {

StatusOr<std::unique_ptr<Cluster>> MakeMachine() {
  auto cluster = std::make_unique<SingleMachine>(60, 1, 0);
  GN_RETURN_IF_ERROR(cluster->Provision());
  return cluster;
}

using Condition = bool (*)(const PassContext&);

bool Always(const PassContext&) { return true; }

// Verifies the default passes with one more rule, which applies in the contexts that `when` picks.
VerifyResult VerifyPlanted(const GrapplerItem& item, const Rule& rule, Condition when = Always) {
  static int count = 0;
  const std::string name = Str("planted", ++count);
  Must(RegisterPass({.name = name, .run = [=](PassRun& run) {
                       return when(run.context()) ? run.ApplyRules({rule}) : OkStatus();
                     }}));
  return Must(VerifyPasses(MakeMachine, item,
                           Must(PassSettings::Parse("pruning,constfold,arithmetic," + name))));
}

Outcome KeepFirstInput(Term root, Patch& patch) {
  return patch.Replace(root, patch.Add("Snapshot", {root.input(0)}));
}

Rule Dropping(const char* op) { return {"drop", {op}, KeepFirstInput, Numerics::kExact}; }

// `w` starts at `start`.
std::string Variable(const std::string& start = "1.5, 2.5", const std::string& name = "w") {
  return Str("w = VarHandleOp(dtype=float32, shape=[2], shared_name='", name,
             "')\nstart = float32[2]{", start, "}\ninit = AssignVariableOp(w, start)\n",
             "x = Placeholder(dtype=float32, shape=[2])\n");
}

TEST(VerifyTest, UnseededRandomOpsDrawAlikeOnBothSides) {
  const GrapplerItem item =
      ParseItem("shape = int32[1]{8}\nr = RandomUniform(shape, dtype=float32)\ny = Neg(r)");
  EXPECT_TRUE(Must(VerifyPasses(MakeMachine, item, PassSettings::Default())).outputs.match());
}

// Right on ordinary inputs, and wrong on NaN.
Outcome ForgetNan(Term root, Patch& patch) {
  return patch.Replace(root, patch.Add("ZerosLike", {root.input(0)}));
}

TEST(VerifyTest, NamesAPlantedRule) {
  const GrapplerItem item = ParseItem(R"(
    x = Placeholder(dtype=float32, shape=[5])
    a = Neg(x)
    b = Neg(a)
    c = Identity(b)
    zero = Sub(c, c)
    y = Exp(zero))");
  EXPECT_TRUE(Must(VerifyPasses(MakeMachine, item, PassSettings::Default())).outputs.match());
  const VerifyResult result =
      VerifyPlanted(item, {"forget_nan", {"Sub"}, ForgetNan, Numerics::kExact});
  ASSERT_TRUE(result.culprit);
  EXPECT_EQ(result.trials.back().inputs, "with NaN");
  EXPECT_EQ(result.culprit->rule, "forget_nan");
  EXPECT_EQ(result.culprit->node, "zero");
}

// Request 5 alone holds a number past 1000. Each has a size of its own.
struct OneOutlier final : RequestSet {
  int64_t size() const override { return 8; }
  StatusOr<std::vector<Tensor>> Values(int64_t index) const override {
    return std::vector{ParseTensor(Str("float32[", index + 1, "]{", index == 5 ? 4000 : 1, "}"))};
  }
  std::string Name(int64_t index) const override { return Str("request ", index); }
};

TEST(VerifyTest, NamesTheRequestThatARuleBreaks) {
  GrapplerItem item = ParseItem(R"(
    x = Placeholder(dtype=float32, shape=[?])
    most = float32[]{1000}
    y = Minimum(x, most))");
  item.requests = std::make_shared<OneOutlier>();
  item.feeds[0].value = Must(item.requests->Values(0))[0];
  const VerifyResult result = VerifyPlanted(item, Dropping("Minimum"));
  ASSERT_TRUE(result.culprit);
  EXPECT_EQ(result.culprit->rule, "drop");
  EXPECT_TRUE(result.outputs.difference.ends_with("(on request 5)")) << result.outputs.difference;
  EXPECT_EQ(result.outputs.accuracy->compared, 8);
  EXPECT_EQ(result.outputs.accuracy->worst().index, 5);
  EXPECT_DOUBLE_EQ(result.outputs.accuracy->worst().relative_error, 3);
}

template <Target::Kind kTarget, bool kFixesShapes, bool kFreezes>
bool IsFor(const PassContext& context) {
  return context.target.kind() == kTarget && context.rely_on_feed_shapes == kFixesShapes &&
         context.variable_values.empty() != kFreezes;
}

TEST(VerifyTest, NamesTheOnlyGraphThatARuleBreaks) {
  const GrapplerItem item = ParseItem(Variable() + R"(
    read = ReadVariableOp(w, dtype=float32)
    scaled = Mul(x, read)
    wave = Sin(scaled)
    y = Exp(wave))");
  const std::pair<std::string, Condition> graphs[] = {
      {"run", IsFor<Target::kNative, true, true>},
      {"written", IsFor<Target::kPortable, false, false>},
      {"written_frozen", IsFor<Target::kPortable, false, true>},
      {"open_shapes", IsFor<Target::kNative, false, true>},
      {"open_variables", IsFor<Target::kNative, true, false>},
      {"open_shapes_and_variables", IsFor<Target::kNative, false, false>}};
  for (const auto& [name, when] : graphs) {
    const VerifyResult result = VerifyPlanted(item, Dropping("Sin"), when);
    ASSERT_TRUE(result.culprit) << name;
    EXPECT_EQ(result.graphs.back().name, name);
    EXPECT_EQ(result.culprit->rule, "drop");
    EXPECT_EQ(result.culprit->node, "wave");
  }
}

// Gives the inputs on which dropping the op first shows.
std::string InputsThatShow(const char* op, const std::string& graph, Feeds feeds) {
  GrapplerItem item = ParseItem(graph);
  item.feeds = std::move(feeds);
  const VerifyResult result = VerifyPlanted(item, Dropping(op));
  return result.culprit ? result.trials.back().inputs : "none";
}

TEST(VerifyTest, TriesOtherSizes) {
  EXPECT_EQ(InputsThatShow("ReverseV2", R"(
    x = Placeholder(dtype=float32, shape=[?,3])
    axes = int32[1]{0}
    y = ReverseV2(x, axes))",
                           {{"x", ParseTensor("float32[1,3]{0.5, 0.25, 2}")}}),
            "in another batch size");
}

TEST(VerifyTest, TriesNegativeIntegers) {
  EXPECT_EQ(InputsThatShow("Abs", "x = Placeholder(dtype=int32, shape=[2])\ny = Abs(x)",
                           {{"x", ParseTensor("int32[2]{0, 1}")}}),
            "with signed integers");
}

TEST(VerifyTest, PadsMasksOfEveryType) {
  for (const std::string type : {"bool", "int64", "float32"}) {
    const std::string one = type == "bool" ? "true" : "1";
    EXPECT_EQ(InputsThatShow("Mul", Str("keep = Placeholder(dtype=", type, R"(, shape=[1,2])
      x = Placeholder(dtype=float32, shape=[1,2])
      weights = Cast(keep, DstT=float32)
      y = Mul(x, weights))"),
                             {{"x", ParseTensor("float32[1,2]{0.5, 0.25}")},
                              {"keep", ParseTensor(Str(type, "[1,2]{", one, ", ", one, "}"))}}),
              "with padding");
  }
}

// Subtracts `rate` times sin(x) from the variable.
GrapplerItem Training(const std::string& variable, const char* rate) {
  GrapplerItem item = ParseItem(Str(variable, "rate = float32[]{", rate, R"(}
    wave = Sin(x)
    update = Mul(wave, rate)
    train = AssignSubVariableOp(w, update))"));
  item.feeds = {{"x", ParseTensor("float32[2]{0.9, 0.8}")}};
  item.fetches = {"train"};
  return item;
}

Comparison Ab(const GrapplerItem& a, const GrapplerItem& b) {
  return Must(RunAbTest(MakeMachine, {a}, {b}, {.steps = 2})).outputs;
}

TEST(VerifyTest, NamesTheRuleBehindAWrongUpdate) {
  const GrapplerItem item = Training(Variable(), "1e-4");
  EXPECT_TRUE(Must(VerifyPasses(MakeMachine, item, PassSettings::Default())).outputs.match());
  const VerifyResult result = VerifyPlanted(item, Dropping("Sin"));
  ASSERT_TRUE(result.culprit);
  EXPECT_EQ(result.culprit->node, "wave");
}

TEST(AbTest, SeesAWrongUpdateThatIsSmallBesideItsVariable) {
  const GrapplerItem item = Training(Variable("100.5, 200.5"), "1e-3");
  EXPECT_TRUE(Ab(item, item).match());
  EXPECT_TRUE(Ab(item, Training(Variable("100.5, 200.5"), "1.1e-3")).differs());
  EXPECT_TRUE(Ab(item, Training(Variable("100.5, 300.5"), "1e-3")).differs());
}

TEST(AbTest, PairsRenamedVariablesAndMissesNoUpdate) {
  const GrapplerItem item = Training(Variable(), "0.1");
  EXPECT_TRUE(Ab(item, Training(Variable("1.5, 2.5", "other"), "0.1")).match());
  EXPECT_TRUE(Ab(item, Training(Variable("1.5, 2.5", "other"), "0.2")).differs());
  GrapplerItem idle = item;
  idle.fetches = {"^wave"};
  EXPECT_TRUE(Ab(item, idle).differs());
  EXPECT_TRUE(Ab(idle, item).differs());
  EXPECT_EQ(Ab(idle, idle).Outcome(), std::nullopt);
}

TEST(AbTest, SeesWhatOnlyALaterStepShows) {
  const auto momentum = [](const char* decay) {
    GrapplerItem item = ParseItem(Str(R"(
      v = VariableV2(dtype=float32, shape=[2])
      zeros = float32[2]{0, 0}
      init = Assign(v, zeros)
      x = Placeholder(dtype=float32, shape=[2])
      decay = float32[]{)",
                                      decay, R"(}
      kept = Mul(v, decay)
      sum = AddV2(kept, x)
      y = Assign(v, sum))"));
    item.fetches = {"^y"};
    return item;
  };
  EXPECT_TRUE(
      Ab(momentum("0.9"), momentum("0.8")).difference.starts_with("variable 'v' after step 2"));
}

TEST(AbTest, TellsCancellationFromASmallWrongResult) {
  const auto sum = [](const char* weights) {
    GrapplerItem item =
        ParseItem(Str("x = Placeholder(dtype=float32, shape=[1,2])\nw = float32[2,2]{", weights,
                      "}\ny = MatMul(x, w)"));
    item.feeds = {{"x", ParseTensor("float32[1,2]{0.7, 0.7}")}};
    return item;
  };
  // Both second columns give 0.007, and are then off by 0.0001.
  EXPECT_TRUE(Ab(sum("500, 500.01, 500, -500"), sum("500, 500.01015, 500, -500")).match());
  EXPECT_TRUE(Ab(sum("500, 0.005, 500, 0.005"), sum("500, 0.00515, 500, 0.005")).differs());
}

}  // namespace
}  // namespace grapnel
