#include "experiments/compare.h"

#include <random>

#include "tests/expect.h"

namespace grapnel {
namespace {

Comparison Of(const Tensor& expected, const Tensor& actual) {
  return Must(Compare({"y", expected}, {"y", actual}));
}

Comparison Of(const char* expected, const char* actual) {
  return Of(ParseTensor(expected), ParseTensor(actual));
}

TEST(CompareTest, AllowsRoundingAndNothingElse) {
  EXPECT_TRUE(Of("float32[3]{100, nan, -inf}", "float32[3]{100.001, nan, -inf}").match());
  EXPECT_TRUE(Of("float32[2]{1, inf}", "float32[2]{1.1, inf}").differs());
  EXPECT_TRUE(Of("float32[]{nan}", "float32[]{0}").differs());
  EXPECT_TRUE(Of("float32[]{inf}", "float32[]{3e38}").differs());
  EXPECT_TRUE(Of("float32[]{1}", "float32[1]{1}").differs());
  EXPECT_TRUE(Of("int64[]{9007199254740993}", "int64[]{9007199254740992}").differs());
}

TEST(CompareTest, LargeElementsHideNothing) {
  EXPECT_TRUE(Of("float32[3]{-1e9, 1, 2}", "float32[3]{-1e9, 1, 2.01}").differs());
  EXPECT_TRUE(Of("float32[5]{900, 1800, 700, 1200, 0.5}", "float32[5]{900, 1800, 700, 1200, 0.51}")
                  .differs());
  EXPECT_TRUE(Of("float32[2]{1e-9, 2e-9}", "float32[2]{2e-9, 1e-9}").differs());
  std::vector<float> logits(50'000, -1e9F);
  logits[7] = 1;
  const Tensor expected = Tensor::Vector<float>(logits);
  logits[7] = 1.01F;
  EXPECT_TRUE(Of(expected, Tensor::Vector<float>(logits)).differs());
}

TEST(CompareTest, ElementsNearZeroShareTheRoundingOfTheRest) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (const float threshold : {-100.0F, 0.0F, 2.0F}) {
    std::vector<float> expected, actual;
    for (int i = 0; i < 10'000; ++i) {
      const float value = normal(random) - std::max(threshold, 0.0F);
      const float least = std::min(threshold, 0.0F);
      expected.push_back(std::max(value, least));
      actual.push_back(std::max(value + 2e-6F * normal(random), least));
    }
    EXPECT_TRUE(Of(Tensor::Vector<float>(expected), Tensor::Vector<float>(actual)).match());
  }
}

TEST(CompareTest, NoNumberIsNoMatch) {
  for (const char* text : {"float32[2]{nan, nan}", "float32[2]{inf, nan}", "float32[0,3]{}"}) {
    EXPECT_EQ(Of(text, text).Outcome(), std::nullopt) << text;
  }
  EXPECT_EQ(Of(Tensor(), Tensor()).Outcome(), std::nullopt);
}

TEST(CompareTest, ASensitivityExcusesNoMoreThanTheLargestElementWould) {
  const Observation expected{"y", ParseTensor("float32[2]{1000, 1}")};
  const Sensitivity sensitivity = {0, 100};
  const auto outcome = [&](const char* actual) {
    return Must(Compare(expected, {"y", ParseTensor(actual)}, 1e-3, sensitivity)).Outcome();
  };
  EXPECT_EQ(outcome("float32[2]{1000, 1.5}"), true);
  EXPECT_EQ(outcome("float32[2]{1000, 3}"), false);
}

TEST(CompareTest, UpdatesThatAreOnlyRoundingShareTheirSensitivity) {
  const Tensor start = ParseTensor("float32[4]{0, 0, 0, 0}");
  const auto outcome = [&](const char* expected, const char* actual) {
    return Must(Compare({"v", ParseTensor(expected), start}, {"v", ParseTensor(actual), start},
                        1e-3, {1e-18F, 1e-20F, 1e-21F, 0}))
        .Outcome();
  };
  EXPECT_EQ(outcome("float32[4]{1e-18, 1e-20, 0, 0}", "float32[4]{0, 1e-18, 0, 1e-18}"), true);
  EXPECT_EQ(outcome("float32[4]{1e-18, 1e-20, 0, 0}", "float32[4]{0, 1e-15, 0, 0}"), false);
  EXPECT_EQ(outcome("float32[4]{1e-18, 3e-19, 3e-19, 0}", "float32[4]{0, 6e-19, 3e-19, 0}"), false);
}

}  // namespace
}  // namespace grapnel
