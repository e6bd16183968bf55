#include "session/serving/row_independence.h"

#include <random>

#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "session/serving/batched_step.h"
#include "session/session.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {
namespace {

using ::testing::HasSubstr;

constexpr char kPrelude[] = R"(
  x = Placeholder(dtype=float32, shape=[?,2,2])
  zero = int32[]{0}
  one = int32[]{1}
  first = int32[1]{0}
  second = int32[1]{1}
  dims = Shape(x)
  n = StridedSlice(dims, first, second, second, shrink_axis_mask=1)
)";

Tensor RandomRows(int64_t rows, std::mt19937& random) {
  std::vector<float> values(rows * 4);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return Tensor::Of<float>({rows, 2, 2}, values);
}

// The proof's error. Where there is none, a batch must give what its requests do alone.
std::string WhyNot(const std::string& body) {
  GrapplerItem item(ParseModule(kPrelude + body));
  item.feeds = {{"x"}};
  item.fetches = {"y"};
  Session session(item.module);
  const auto callable = session.MakeCallable({"x"}, {"y"}, /*optimize=*/false);
  BatchedStep step(item, [&](auto feeds, auto& outputs, const Cancellation& cancellation) {
    return callable->Run(feeds, outputs, cancellation);
  });
  std::mt19937 random(1);
  const std::vector<std::vector<Tensor>> requests = {
      {RandomRows(1, random)}, {RandomRows(2, random)}, {RandomRows(1, random)}};
  if (const auto proof = step.Prove(requests[0], 4); !proof.ok())
    return std::string(proof.status().message());
  const auto answers = step.Run(requests, Cancellation());
  if (!answers.ok()) return std::string(answers.status().message());
  for (size_t i = 0; i < requests.size(); ++i) {
    std::vector<Tensor> alone;
    EXPECT_TRUE(callable->Run(requests[i], alone, Cancellation()).ok()) << body;
    const Tensor& joined = (*answers)[i][0];
    EXPECT_EQ(joined.shape(), alone.at(0).shape()) << body;
    for (int64_t at = 0; at < std::min(joined.size(), alone[0].size()); ++at)
      EXPECT_NEAR(joined.DoubleAt(at), alone[0].DoubleAt(at), 1e-4) << body;
  }
  return "";
}

TEST(RowIndependenceTest, FollowsRowsThroughMergedAndMovedAxes) {
  EXPECT_EQ(WhyNot(R"(
    flat = int32[2]{-1, 2}
    w = float32[2,2]{1, 2, 3, 4}
    order = int32[3]{1, 0, 2}
    moved = Transpose(x, order)
    merged = Reshape(moved, flat)
    product = MatMul(merged, w)
    two = int32[]{2}
    back = Pack(two, n, two)
    split = Reshape(product, back)
    soft = Softmax(split)
    y = Transpose(soft, order))"),
            "");
  EXPECT_EQ(WhyNot("y = BatchMatMulV2(x, x, adj_y=true)"), "");
  EXPECT_EQ(WhyNot("y = Einsum(x, x, equation='abc,adc->abd')"), "");
  EXPECT_EQ(WhyNot("flat = int32[1]{-1}\n y = Reshape(x, flat)"), "");
  EXPECT_EQ(WhyNot("v = float32[]{3}\n f = Fill(dims, v)\n y = AddV2(x, f)"), "");
  EXPECT_EQ(WhyNot("y = float32[3]{1, 2, 3}"), "");
}

TEST(RowIndependenceTest, NamesTheNodeThatMixesRows) {
  for (const char* body : {
           "bad = Mean(x, zero, keep_dims=true)\n y = Sub(x, bad)",
           "bad = Cumsum(x, zero)\n y = Neg(bad)",
           "bad = ReverseV2(x, first)\n y = Neg(bad)",
           "bad = Roll(x, second, first)\n y = Neg(bad)",
           R"(down = int32[1]{-1}
              bad = StridedSlice(x, first, first, down, begin_mask=1, end_mask=1)
              y = Neg(bad))",
           "p = int32[3]{2, 1, 0}\n t = Transpose(x, p)\n bad = Softmax(t)\n y = Transpose(bad, p)",
           "bad = Einsum(x, x, equation='abc,dbc->abc')\n y = Neg(bad)",
           "i = ArgMax(x, one)\n bad = GatherV2(x, i, zero)\n y = Neg(bad)",
           "size = Cast(n, DstT=float32)\n bad = RealDiv(x, size)\n y = Neg(bad)",
           "p = int32[3]{1, 0, 2}\n t = Transpose(x, p)\n bad = Reshape(t, dims)\n y = Neg(bad)",
           "bad = Squeeze(x)\n y = Neg(bad)",
           "bad = ConcatV2(x, x, zero)\n y = Neg(bad)",
       }) {
    EXPECT_THAT(WhyNot(body), HasSubstr("'bad'")) << body;
  }
  EXPECT_THAT(WhyNot("p = int32[3]{1, 0, 2}\n y = Transpose(x, p)"),
              HasSubstr("not the first axis"));
  EXPECT_THAT(WhyNot("y = Range(zero, n, one)"), HasSubstr("size of the batch"));
  EXPECT_THAT(WhyNot("r = RandomUniform(dims, dtype=float32)\n y = Mul(x, r)"),
              HasSubstr("random"));
  EXPECT_THAT(WhyNot(R"(
    v = VarHandleOp(dtype=int32, shape=[], shared_name='v')
    count = AssignVariableOp(v, one)
    y = Neg(x, ^count))"),
              HasSubstr("effect"));
}

TEST(RowIndependenceTest, TakesATrainingBatchNormOnlyWhereTheRowsAreItsChannels) {
  const auto norm = [](const char* shape, const char* channels) {
    return WhyNot(
        Str("four = int32[]{4}\n sizes = Pack(", shape, ")\n count = Pack(", channels, R"()
      image = Reshape(x, sizes)
      v = float32[]{2}
      scale = Fill(count, v)
      none = float32[0]{}
      norm = FusedBatchNormV3(image, scale, scale, none, none, data_format='NCHW')
      y = Reshape(norm, dims))"));
  };
  EXPECT_EQ(norm("one, n, four, one", "n"), "");
  EXPECT_THAT(norm("n, four, one, one", "four"), HasSubstr("'norm'"));
}

TEST(RowIndependenceTest, TrustsOnlyBranchesThatTheRowsCannotChoose) {
  const std::string branches = R"(
    function Keep(a: float32) -> (b) {
      b = Identity(a)
    }
    function Flip(a: float32) -> (b) {
      b = Neg(a)
    }
    all = int32[3]{0, 1, 2}
    total = Sum(x, all)
    limit = float32[]{0}
    by_rows = Greater(total, limit)
    by_size = Greater(n, one)
    fixed = Greater(one, zero)
  )";
  const auto choose = [&](const char* predicate) {
    return std::pair(WhyNot(Str(branches, "y = If(", predicate,
                                ", x, then_branch=Flip, else_branch=Keep, Tout=[float32])")),
                     WhyNot(Str(branches, "s = Switch(x, ", predicate,
                                ")\n flipped = Neg(s:1)\n y = Merge(s, flipped)")));
  };
  EXPECT_EQ(choose("fixed"), (std::pair<std::string, std::string>()));
  for (const char* predicate : {"by_rows", "by_size"}) {
    const auto [functional, switched] = choose(predicate);
    EXPECT_THAT(functional, HasSubstr("'y'"));
    EXPECT_THAT(switched, HasSubstr("'y'"));
  }
}

TEST(RowIndependenceTest, FollowsALoopToItsFixedPoint) {
  const auto loop = [](const char* next) {
    return WhyNot(Str(R"(
      function More(i: int32, a: float32, b: float32) -> (more) {
        trips = int32[]{3}
        more = Less(i, trips)
      }
      function Step(i: int32, a: float32, b: float32) -> (j, c, d) {
        axis = int32[]{0}
        step = int32[]{1}
        j = AddV2(i, step)
        c = AddV2(a, b)
        d = )",
                      next, R"(
      }
      w = While(zero, x, x, cond=More, body=Step)
      y = Identity(w:1))"));
  };
  EXPECT_EQ(loop("Cumsum(b, step)"), "");
  EXPECT_THAT(loop("Cumsum(b, axis)"), HasSubstr("'d'"));
}

// Each op keeps the rank, and works along a random axis, which is often the rows'.
TEST(RowIndependenceTest, NeverProvesAWrongBatchOfRandomOps) {
  int proven = 0;
  constexpr int kGraphs = 400;
  for (int seed = 0; seed < kGraphs; ++seed) {
    std::mt19937 random(seed);
    std::string body = "v0 = Identity(x)\n two = int32[]{2}\n";
    const int count = 1 + seed % 5;
    for (int i = 1; i <= count; ++i) {
      const std::string in = Str("v", i - 1), other = Str("v", random() % i), p = Str("p", i);
      const std::string axis = Str(p, " = int32[]{", random() % 3, "}\n");
      std::vector<std::string> order = {"0", "1", "2"}, sizes = {"n", "two", "two"};
      std::ranges::shuffle(order, random);
      std::ranges::shuffle(sizes, random);
      const std::pair<std::string, std::string> choices[] = {
          {axis, Str("Cumsum(", in, ", ", p, ")")},
          {axis, Str("Roll(", in, ", one, ", p, ")")},
          {Str(axis, "m", i, " = Max(", in, ", ", p, ", keep_dims=true)\n"),
           Str("Sub(", in, ", m", i, ")")},
          {"", Str("Softmax(", in, ")")},
          {Str(p, " = Shape(", in, ")\nm", i, " = Reshape(", other, ", ", p, ")\n"),
           Str("Mul(", in, ", m", i, ")")},
          {Str(p, " = int32[3]{", absl::StrJoin(order, ","), "}\n"),
           Str("Transpose(", in, ", ", p, ")")},
          {Str(p, " = Pack(", absl::StrJoin(sizes, ", "), ")\n"),
           Str("Reshape(", in, ", ", p, ")")},
      };
      const auto& [before, op] = choices[random() % std::size(choices)];
      body += Str(before, "v", i, " = ", op, "\n");
    }
    proven += WhyNot(Str(body, "y = Reshape(v", count, ", dims)")).empty();
  }
  EXPECT_GT(proven, kGraphs / 5);
  EXPECT_LT(proven, kGraphs * 4 / 5);
}

}  // namespace
}  // namespace grapnel
