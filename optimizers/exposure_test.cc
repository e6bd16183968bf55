#include <cmath>

#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "tests/rewrite_harness.h"

namespace grapnel {
namespace {

// `s` is a weighted sum of the inputs, divided by nine.
std::string Blur(absl::string_view rest, double weight = 0.3) {
  return Str(absl::Substitute(R"(
    x = Placeholder(dtype=float32, shape=[?,9])
    w = float32[9,4]{$0}
    nine = float32[]{9}
    p = MatMul(x, w)
    s = RealDiv(p, nine)
  )",
                              weight),
             rest);
}

std::string TrainedWeights() {
  return Str("u = float32[4,8]{", absl::StrJoin(RandomFloats({32}, 1).values<float>(), ","), "}\n");
}

int64_t Folds(const std::string& graph, bool fast_math = false) {
  GrapplerItem item = ParseItem(graph);
  PassSettings settings = Must(PassSettings::Parse("remap"));
  settings.fast_math = fast_math;
  return Must(Optimize(item, settings, TestContext()))
      .passes[0]
      .rewrites["fold_channel_arithmetic"];
}

TEST(ExposureTest, NoScaleIsFoldedAheadOfAStepOrAPole) {
  for (const char* rest : {
           "y = Floor(s)",
           "y = Cast(s, DstT=uint8)",
           "y = Less(s, nine)",
           "y = Sqrt(s)",
           "y = RealDiv(nine, s)",
           "a = int32[]{1}\ny = ArgMax(s, a)",
           "y = Neg(s)\nr = Relu(s)\nt = int32[1]{-1}\nv = Reshape(r, t)\ny1 = Round(v)",
           "e = float32[4,4]{0.25}\nq = MatMul(s, e)\ny = Floor(q)",
           R"(y = PartitionedCall(s, f=F, Tout=[float32])
              function F(a: float32) -> (b) {
                b = Floor(a)
              })",
       }) {
    EXPECT_EQ(Folds(Blur(rest)), 0) << rest;
    EXPECT_EQ(Folds(Blur(rest), /*fast_math=*/true), 1) << rest;
  }
}

TEST(ExposureTest, SmoothReadersAndTrainedLayersAllowIt) {
  for (const std::string& rest : {
           std::string("y = Tanh(s)"),
           std::string("d = Placeholder(dtype=float32, shape=[])\ny = RealDiv(s, d)"),
           std::string("y = Neg(s)\ny1 = Shape(s)"),
           TrainedWeights() + "q = MatMul(s, u)\ny = Floor(q)",
           std::string("a = int32[1]{1}\nq = Square(s)\nm = Mean(q, a, keep_dims=true)\n"
                       "g = AddV2(m, nine)\nr = Rsqrt(g)\ny = Mul(s, r)"),
       }) {
    EXPECT_EQ(Folds(Blur(rest)), 1) << rest;
  }
}

TEST(ExposureTest, AnExactFoldNeedsNoLicence) {
  EXPECT_EQ(Folds(Blur("half = float32[]{0.5}\nq = MatMul(x, w)\nh = Mul(q, half)\ny = "
                       "Floor(h)\ny1 = Floor(s)")),
            1);
}

float FirstResult(const std::string& graph, const char* input) {
  GrapplerItem item = ParseItem(graph);
  item.feeds[0].value = ParseTensor(input);
  Must(Optimize(item, PassSettings::Default(), TestContext()));
  return Must(RunItem(item))[0].data<float>()[0];
}

TEST(ExposureTest, ABlurOfFlatImagesKeepsEveryLevel) {
  for (int level = 0; level < 256; level += 7) {
    EXPECT_EQ(FirstResult(Blur("y = Floor(s)", 1), Str("float32[1,9]{", level, "}").c_str()),
              level);
  }
}

TEST(ExposureTest, ExactWeightsStillCancel) {
  const char* graph = R"(
    x = Placeholder(dtype=float32, shape=[1,2])
    w = float32[2,1]{1, -1}
    step = float32[]{0.3}
    p = MatMul(x, w)
    y = RealDiv(p, step))";
  EXPECT_EQ(FirstResult(graph, "float32[1,2]{1000001, 1000000}"), 1 / 0.3F);
  EXPECT_EQ(Folds(graph, /*fast_math=*/true), 1);
}

TEST(ExposureTest, AGuardSurvives) {
  const std::string start = R"(
    x = Placeholder(dtype=float32, shape=[1,2])
    w = float32[2,1]{0.3, 0.7}
    one = float32[]{1}
    guard = float32[1]{1e-8}
    p = MatMul(x, w)
  )";
  const char* ones = "float32[1,2]{1}";
  EXPECT_EQ(FirstResult(start + "q = Sub(one, p)\ny = AddV2(q, guard)", ones), 1e-8F);
  EXPECT_FLOAT_EQ(
      FirstResult(
          start +
              "r = float32[1,1]{-1}\nn = Placeholder(dtype=float32, shape=[1,1])\n"
              "z = ZerosLike(n)\nm = AddV2(z, r)\nq = AddV2(p, m)\ng = AddV2(q, guard)\ny = Log(g)",
          ones),
      std::log(1e-8F));
}

}  // namespace
}  // namespace grapnel
