#include <cmath>

#include "experiments/ab.h"
#include "experiments/measure.h"
#include "grappler/request_set.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {
namespace {

using Sizes = std::vector<int64_t>;

// Request i is a vector of ones, of the ith size.
class Vectors final : public RequestSet {
 public:
  explicit Vectors(Sizes sizes) : sizes_(std::move(sizes)) {}

  int64_t size() const override { return std::ssize(sizes_); }
  StatusOr<std::vector<Tensor>> Values(int64_t index) const override {
    return std::vector{ParseTensor(Str("float32[", sizes_[index], "]{1}"))};
  }
  std::string Name(int64_t index) const override { return Str("request ", index); }

 private:
  const Sizes sizes_;
};

GrapplerItem ItemOf(Sizes sizes) {
  GrapplerItem item(ParseModule("x = Placeholder(dtype=float32)\ny = Identity(x)"));
  item.requests = std::make_shared<Vectors>(std::move(sizes));
  item.feeds = {{"x", Must(item.requests->Values(0))[0]}};
  item.fetches = {"y"};
  return item;
}

// Gives its input. A step takes `fixed` microseconds, and one more for each element.
class Echo final : public Cluster {
 public:
  Echo(double fixed, Sizes& log) : Cluster(0), fixed_(fixed), log_(log) {}

  std::string type() const override { return "echo"; }
  Status Provision() override { return OkStatus(); }
  Status Initialize(const GrapplerItem&) override { return OkStatus(); }
  Status Shutdown() override { return OkStatus(); }
  Status Prepare(const Module&, const Feeds& feeds, const std::vector<std::string>&) override {
    input_ = feeds[0].value;
    return OkStatus();
  }
  StatusOr<StepResult> Step(proto::RunMetadata* metadata) override {
    log_.push_back(input_.size());
    if (metadata) peak_memory_["cpu"] = input_.byte_size();
    GN_REQUIRE(input_.size() != 13, "unlucky");
    const double stall = ++steps_ == stalling_step ? 1e7 : 0;
    return StepResult{fixed_ + static_cast<double>(input_.size()) + stall, {input_}};
  }
  StatusOr<std::vector<Tensor>> Fetch(const std::vector<std::string>&) override {
    return std::vector<Tensor>();
  }

  int stalling_step = 0;

 private:
  int steps_ = 0;
  const double fixed_;
  Sizes& log_;
  Tensor input_;
};

TEST(MeasureOnRequests, WarmsEachShapeAndTimesThemInTurn) {
  Sizes log;
  Echo cluster(0, log);
  const Measurement measured = Must(Measure(cluster, ItemOf({2, 90, 2, 10, 6}),
                                            {.steps = 5, .traced_steps = 1, .warmup_steps = 1}));
  EXPECT_EQ(log, (Sizes{2, 90, 10, 6, /*timed*/ 2, 90, 2, 10, 6, /*traced*/ 90, 6}));
  EXPECT_EQ(measured.step_micros.estimate, 6);
  EXPECT_EQ(measured.peak_memory_bytes, 360);
  EXPECT_DOUBLE_EQ(measured.requests->mean_micros, 22);
  EXPECT_EQ(measured.requests->slowest.name, "request 1");
  EXPECT_EQ(measured.requests->use.shapes, 4);
}

TEST(MeasureOnRequests, SamplesASortedSetFromEndToEnd) {
  Sizes sizes, log;
  for (int i = 0; i < 5000; ++i) sizes.push_back(20 + i / 50);
  Echo cluster(0, log);
  const Measurement few = Must(Measure(cluster, ItemOf(sizes), {.steps = 9}));
  EXPECT_NEAR(few.step_micros.estimate, 70, 1);
  EXPECT_EQ(few.requests->use.used, 9);
  const Measurement many = Must(Measure(cluster, ItemOf(sizes), {.seconds = 0.05}));
  EXPECT_EQ(many.requests->use.used, 1000);
  EXPECT_EQ(many.requests->use.total, 5000);
  EXPECT_EQ(many.timed_steps % 1000, 0);
}

TEST(MeasureOnRequests, TheIntervalIsOfNoiseAndNotOfSizes) {
  Sizes log;
  Echo cluster(0, log);
  const Interval micros = Must(Measure(cluster, ItemOf({10, 90}), {.steps = 20})).step_micros;
  EXPECT_EQ(micros.low, 50);
  EXPECT_EQ(micros.high, 50);
}

TEST(MeasureOnRequests, NamesTheRequestThatFails) {
  Sizes log;
  Echo cluster(0, log);
  EXPECT_TRUE(FailsWith(Measure(cluster, ItemOf({1, 13})).status(),
                        absl::StatusCode::kInvalidArgument, "on request 1: unlucky"));
}

TEST(AbOnRequests, PairsTheRequestsAndComparesTotals) {
  Sizes a_log, b_log;
  const auto factory = [](double fixed, Sizes& log) -> ClusterFactory {
    return [fixed, &log] { return std::make_unique<Echo>(fixed, log); };
  };
  const GrapplerItem item = ItemOf({1, 2, 297});
  const AbResult result = Must(
      RunAbTest(factory(100, a_log), {item, PassSettings()}, {item, {}, {}, factory(0, b_log)}));
  EXPECT_TRUE(a_log == b_log);
  // Two of the three requests are over fifty times as fast.
  EXPECT_NEAR(result.speedup.estimate, 2, 1e-9);
  EXPECT_EQ(result.requests->used, 3);
  EXPECT_TRUE(result.outputs.match());
  EXPECT_EQ(result.outputs.accuracy->compared, 3);
}

TEST(AbOnRequests, OneStallInEachSessionDecidesNothing) {
  Sizes log;
  const auto factory = [&log](int stalling_step) -> ClusterFactory {
    return [&log, stalling_step] {
      auto cluster = std::make_unique<Echo>(1e5, log);
      cluster->stalling_step = stalling_step;
      return cluster;
    };
  };
  const GrapplerItem item = ItemOf({1, 2, 3, 4});
  // The first timed steps follow 3 on the first request, and 2 on each shape.
  const AbResult result = Must(RunAbTest(factory(0), {item}, {item, {}, {}, factory(13)}));
  EXPECT_EQ(result.speedup.estimate, 1);
}

TEST(CompareOnRequests, SaysHowFewItHadTimeFor) {
  Sizes sizes, log;
  for (int i = 0; i < 800; ++i) sizes.push_back(20 + i);
  const GrapplerItem item = ItemOf(sizes);
  const ClusterFactory factory = [&] { return std::make_unique<Echo>(0, log); };
  const Comparison outputs = Must(CompareResults(factory, {item}, {item}, 0, /*seconds=*/0));
  EXPECT_EQ(outputs.accuracy->compared, 8);
  EXPECT_EQ(outputs.accuracy->total, 800);
  EXPECT_EQ(log.back(), sizes.back());
}

Closeness Between(absl::string_view expected, absl::string_view actual) {
  return Must(ClosenessOf(ParseTensor(expected), ParseTensor(actual)));
}

TEST(Closeness, OfNumbers) {
  const Closeness turned = Between("float32[2,2]{3, 0, 0, 4}", "float32[2,2]{3, 0, 4, 0}");
  EXPECT_DOUBLE_EQ(turned.relative_error, std::sqrt(32.0) / 5);
  EXPECT_DOUBLE_EQ(*turned.cosine, 9.0 / 25);
  EXPECT_EQ(turned.rows, 2);
  EXPECT_EQ(turned.agreeing_rows, 1);
  EXPECT_DOUBLE_EQ(Between("float64[1]{1e200}", "float64[1]{2e200}").relative_error, 1);
  EXPECT_EQ(Between("float32[2,1]{0}", "float32[2,1]{0}").cosine, 1);
  EXPECT_EQ(Between("float32[2,1]{0}", "float32[2,1]{5}").relative_error, 1);
  EXPECT_EQ(Between("float32[2]{nan, 1}", "float32[2]{nan, 1}").relative_error, 0);
  EXPECT_EQ(Between("float32[2]{1, 1}", "float32[2]{nan, 1}").relative_error, HUGE_VAL);
  EXPECT_EQ(Between("float32[2]{1}", "float32[3]{1}").relative_error, HUGE_VAL);
}

TEST(Closeness, OfClasses) {
  const Closeness classes = Between("int64[4]{1, 2, 3, 4}", "int64[4]{1, 2, 3, 400}");
  EXPECT_EQ(classes.relative_error, 0.25);
  EXPECT_EQ(classes.agreeing_rows, 3);
  EXPECT_FALSE(classes.cosine);
}

}  // namespace
}  // namespace grapnel
