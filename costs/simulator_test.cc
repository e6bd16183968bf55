#include "costs/simulator.h"

#include <cmath>

#include "absl/strings/str_replace.h"
#include "costs/cost_graph_file.h"
#include "costs/fit.h"
#include "costs/placement.h"
#include "costs/predicted_profile.h"
#include "costs/timeline.h"
#include "proto/device.pb.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {
namespace {

using absl::StatusCode;

// A kernel takes 1 us and 1 ns a flop. 4000 bytes take 4 us from the host, and 2 us from a peer.
constexpr char kToy[] = R"(
  version: 1 type: GPU cores: 1 clock_ghz: 1 error: 0.25
  arithmetic { math: "float32" vector_gflops: 1 }
  memory { mebibytes: 1 gigabytes_per_second: 1 }
  host_link { gigabytes_per_second: 1 }
  peer_link { gigabytes_per_second: 2 }
  kernels { terms { fixed_us: 1 compute_efficiency: 1 } })";

Machine Toys(int count, absl::string_view more = "") {
  return Must(Machine::Parse(
      Str("version: 1 devices { count: ", count, " profile { ", kToy, " } } ", more)));
}

struct Step {
  Step(absl::string_view graph, std::vector<std::string> fetches) : item(ParseModule(graph)) {
    item.fetches = std::move(fetches);
    if (item.module.graph.Find("x") != kNoNode) item.feeds = {{"x"}};
    workload = Must(BuildWorkload(item));
  }

  Prediction On(const Machine& machine, const SimulationOptions& options = {}) const {
    return Must(Simulator(workload, machine, options).Run());
  }

  GrapplerItem item;
  Workload workload;
};

constexpr char kTwoDevices[] = R"(
  x = Placeholder(dtype=float32, shape=[1000])
  a = Neg(x)
  b = Neg(a)
  c = Neg(a, device='/gpu:1')
  d = AddV2(b, c, device='/device:GPU:1'))";

TEST(Simulator, MatchesTimelinesWorkedOutOnPaper) {
  const Step step(kTwoDevices, {"d"});
  // x comes 0-4; a 4-6; b 6-8; c 8-10; d 10-12; d leaves 12-16.
  const Prediction alone = step.On(Toys(1));
  EXPECT_DOUBLE_EQ(alone.micros, 16);
  EXPECT_DOUBLE_EQ(alone.low_micros, 16 / 1.25);
  EXPECT_DOUBLE_EQ(alone.high_micros, 16 * 1.25);
  EXPECT_EQ(alone.PeakBytes(), 3 * 4000);
  EXPECT_EQ(alone.bound, Prediction::Bound::kTransfers);
  // a crosses 6-8 and b 8-10, while c runs; d 10-12; it leaves 12-16.
  EXPECT_DOUBLE_EQ(step.On(Toys(2)).micros, 16);
  // On the bus, a crosses 6-14 and b only 14-22; d 22-24; it leaves 24-28.
  const Machine slow = Toys(2, "buses { devices: [0, 1] link { gigabytes_per_second: 0.5 } }");
  EXPECT_DOUBLE_EQ(step.On(slow).micros, 28);
  EXPECT_DOUBLE_EQ(step.On(Toys(1), {.measured = {{"b", {50}}}}).micros, 64);
}

TEST(Simulator, ScalesTimesThatWereMeasuredElsewhere) {
  // b is predicted at 1 + 1 us here and at 1 + 4 there, so its 50 us there are 20 here.
  const Machine slow =
      Must(Machine::Parse(absl::StrReplaceAll(kToy, {{"gflops: 1", "gflops: 0.25"}})));
  const SimulationOptions options{.measured = {{"b", {50}}}, .measured_on = slow.devices[0]};
  const Prediction prediction = Step(kTwoDevices, {"d"}).On(Toys(1), options);
  EXPECT_DOUBLE_EQ(prediction.micros, 16 - 2 + 20);
  EXPECT_DOUBLE_EQ(prediction.high_micros, prediction.micros * 1.25);
}

TEST(Simulator, FewThreadsRunAtTheBoostClock) {
  const Step step("x = Placeholder(dtype=float32, shape=[10,10])\n y = MatMul(x, x)", {"y"});
  const auto micros = [&](absl::string_view more, int threads) {
    const Machine machine = Must(Machine::Parse(Str(R"(
      version: 1 cores: 4 clock_ghz: 1
      arithmetic { math: "float32" vector_gflops: 4 }
      memory { mebibytes: 1 gigabytes_per_second: 1e6 })",
                                                    more)));
    return step.On(machine, {.cost = {.threads = threads}}).micros;
  };
  EXPECT_DOUBLE_EQ(micros("", 1), 2);
  EXPECT_DOUBLE_EQ(micros(" boost_clock_ghz: 2", 1), 1);
  EXPECT_DOUBLE_EQ(micros(" boost_clock_ghz: 2", 4), 0.5);
}

TEST(Simulator, FindsAGpuInTheCatalogByItsDriversName) {
  EXPECT_EQ(CatalogNameOf("NVIDIA L40S"), "l40s");
  EXPECT_EQ(CatalogNameOf("NVIDIA H100 80GB HBM3"), "h100");
  EXPECT_EQ(CatalogNameOf("NVIDIA A100 80GB PCIe"), "a100-pcie");
  EXPECT_EQ(CatalogNameOf("NVIDIA A100-PCIE-40GB"), "a100-pcie-40gb");
  EXPECT_EQ(CatalogNameOf("NVIDIA L40"), std::nullopt);
}

TEST(Simulator, SaysWhatItGuessed) {
  const Prediction prediction = Step(R"(
    x = Placeholder(dtype=float32, shape=[1000])
    y = Placeholder(dtype=float32, shape=[?,1000])
    a = Neg(x)
    b = Neg(y))",
                                     {"^a", "^b"})
                                    .On(Toys(1));
  EXPECT_DOUBLE_EQ(prediction.guessed_share, 0.5);
  EXPECT_GT(prediction.high_micros, 2 * prediction.micros);
}

TEST(Simulator, StaysFiniteOnEveryCatalogDevice) {
  for (const char* side : {"0", "1", "2000000000"}) {
    const Step step(Str("x = Placeholder(dtype=float32, shape=[", side, ",", side,
                        "])\n y = MatMul(x, x)\n z = Softmax(y)"),
                    {"z"});
    for (const std::string& name : CatalogNames()) {
      const Prediction prediction = step.On(Must(Machine::Load(name)));
      EXPECT_TRUE(prediction.low_micros >= 0 && std::isfinite(prediction.high_micros)) << name;
      EXPECT_EQ(prediction.CheckFits().ok(), side[0] != '2') << name;
      const RunProfile profile = ProfileOf(step.workload, prediction);
      for (const CostNode& node : profile.cost_graph.nodes) EXPECT_GE(node.nanos, 0);
    }
  }
}

TEST(Simulator, CountsOnePackedCopyOfASharedWeight) {
  const auto persistent_bytes = [](const char* second) {
    const Step step(Str(R"(
      x = Placeholder(dtype=float32, shape=[1,64])
      v = float32[64,64]{1}
      w = float32[64,64]{2}
      h = MatMul(x, v)
      y = MatMul(h, )",
                        second, ")"),
                    {"y"});
    return step.On(Must(Machine::Load("epyc-7763"))).devices[0].memory.persistent_bytes;
  };
  EXPECT_EQ(persistent_bytes("w") - persistent_bytes("v"), 2 * 64 * 64 * sizeof(float));
}

TEST(Simulator, ExchangesGradients) {
  const Step step(R"(
    v = VarHandleOp(dtype=float32, shape=[1000])
    value = ReadVariableOp(v, dtype=float32)
    gradient = Neg(value)
    rate = float32[]{0.1}
    update = ResourceApplyGradientDescent(v, rate, gradient))",
                  {"update"});
  const double alone = step.On(Toys(1)).micros;
  const auto extra = [&](const DataParallel& setup) {
    return step.On(Toys(1), {.data_parallel = setup}).micros - alone;
  };
  // A ring of four sends 2 x 3/4 of 2 us. Among two hosts, 2 x 1/2 of 4 us, in two hops of 10 us.
  EXPECT_NEAR(extra({.replicas = 4}), 3, 1e-9);
  EXPECT_NEAR(extra({8, 0, 4, {1, 10}}), 3 + 4 + 20, 1e-9);
  // Each of two servers takes half of 1024 gradients, and sends as much back.
  EXPECT_NEAR(extra({1024, 2, 1, {1, 10}}), 2 * (512 * 4 + 10), 1e-9);
}

TEST(Placement, FitsAModelThatOverflowsOneDevice) {
  std::string graph = "h0 = Placeholder(dtype=float32, shape=[1,256])\n";
  for (int i = 1; i <= 6; ++i) {
    graph +=
        Str("w", i, " = float32[256,256]{", i, "}\n h", i, " = MatMul(h", i - 1, ", w", i, ")\n");
  }
  const Step step(graph, {"h6"});
  EXPECT_TRUE(FailsWith(step.On(Toys(2)).CheckFits(), StatusCode::kResourceExhausted, "'w1'"));
  const Placement placement = Must(SearchPlacement(step.workload, Toys(2)));
  EXPECT_TRUE(placement.prediction.CheckFits().ok());
  EXPECT_EQ(placement.prediction.transfers.size(), 2);  // One between devices, and the result.
}

TEST(Placement, RunsIndependentBranchesSideBySide) {
  const Step step(R"(
    w = float32[100,100]{1}
    v = float32[100,100]{2}
    a = MatMul(w, w)
    b = MatMul(v, v))",
                  {"^a", "^b"});
  EXPECT_DOUBLE_EQ(Must(SearchPlacement(step.workload, Toys(4))).prediction.micros, 2001);
}

KernelCall MatMul(double m, double k, double n) {
  return {"MatMul", {WorkKind::kMatMul, 2 * m * k * n, 0, 0, 1, m, k, n}};
}

TEST(OpCost, ShowsTilesWavesAndCaches) {
  const Machine machine = Must(Machine::Parse(R"(
    version: 1 cores: 4 clock_ghz: 1
    arithmetic { math: "float32" vector_gflops: 8 }
    arithmetic { math: "tf32" matrix_gflops: 80 }
    caches { mebibytes: 1 gigabytes_per_second: 10 }
    memory { mebibytes: 100 gigabytes_per_second: 1 }
    kernels { kinds: "matmul" min_tile: 10 max_tile: 10 terms { compute_efficiency: 1 } })"));
  const proto::DeviceProfile& profile = *machine.devices[0].profile;
  const OpCostModel model(profile);
  // A tile takes 100 x 1000 multiply-adds, at one a nanosecond.
  EXPECT_DOUBLE_EQ(model.Predict(MatMul(1, 1000, 1)).total, 100);
  EXPECT_DOUBLE_EQ(model.Predict(MatMul(20, 1000, 20)).total, 100);
  EXPECT_DOUBLE_EQ(model.Predict(MatMul(21, 1000, 20)).total, 200);
  EXPECT_DOUBLE_EQ(OpCostModel(profile, {.tf32 = true}).Predict(MatMul(20, 1000, 20)).total, 10);
  EXPECT_DOUBLE_EQ(OpCostModel(profile, {.threads = 1}).Predict(MatMul(20, 1000, 20)).total, 400);
  EXPECT_DOUBLE_EQ(model.Predict({.traffic = {{1000, 1000}}}).total, 0.1);
  EXPECT_DOUBLE_EQ(model.Predict({.traffic = {{1000, 2 * kMebibyte}}}).total, 1);
}

TEST(Fit, RecoversTermsAndCorrectsTheRest) {
  std::vector<KernelSample> samples;
  for (double side = 2; side < 500; side *= 1.2) {
    samples.push_back({MatMul(side, side, side), 7 + 2 * side * side * side / 250});
  }
  proto::DeviceProfile profile = *Toys(1).devices[0].profile;
  FitTerms(samples, profile);
  EXPECT_NEAR(profile.kernels(0).terms().fixed_us(), 7, 0.1);
  EXPECT_NEAR(profile.kernels(0).terms().compute_efficiency(), 0.25, 0.01);

  for (KernelSample& sample : samples) sample.micros *= sample.call.work.m > 60 ? 1.5 : 1;
  FitCorrections(samples, profile);
  const Machine reloaded = Must(Machine::Parse(ProfileText(profile)));
  const std::vector<double> errors = RelativeErrors(samples, *reloaded.devices[0].profile);
  EXPECT_LT(errors.front(), 0.05);
  EXPECT_LT(errors.back(), 0.05);
}

TEST(Machine, NamesWhatIsWrong) {
  const struct {
    const char *from, *to, *message;
  } cases[] = {
      {"version: 1", "version: 2", "version is 2"},
      {"cores: 1", "coers: 1", "coers"},
      {"cores: 1", "", "needs cores"},
      {"clock_ghz: 1", "clock_ghz: -1", "clock_ghz is -1"},
      {"fixed_us: 1", "fixed_us: nan", "kernels: terms: fixed_us"},
      {"cores: 1", "cores: 1 slowdowns: [1, 0]", "slowdowns is 0"},
      {"float32", "fp32", "math 'fp32'"},
      {"kernels {", "kernels { kinds: 'conv'", "convolution"},
      {"kernels {", "kernels { max_tile: 8", "tiles of 0 to 8"},
      {"host_link { gigabytes_per_second: 1 }", "", "host_link"},
  };
  for (const auto& c : cases) {
    EXPECT_TRUE(FailsWith(Machine::Parse(absl::StrReplaceAll(kToy, {{c.from, c.to}})).status(),
                          StatusCode::kInvalidArgument, c.message));
  }
  EXPECT_TRUE(FailsWith(Machine::Load("h1000").status(), StatusCode::kNotFound, "a100, "));
  EXPECT_TRUE(FailsWith(Machine::Load("0xh100").status(), StatusCode::kInvalidArgument, "not 0"));
  EXPECT_EQ(Must(Machine::Load("4xH100")).devices.back().name, "/device:GPU:3");
}

TEST(CostGraph, MergesSavesAndLoads) {
  const auto profile_of = [](const char* fetch) {
    const Step step(kTwoDevices, {fetch});
    return ProfileOf(step.workload, step.On(Toys(1)));
  };
  for (const char* file : {"/costs.pb", "/costs.pbtxt"}) {
    const std::string path = TestFolder() + file;
    Must(SaveCostGraph(path, profile_of("c").cost_graph));
    CostGraph graph = profile_of("b").cost_graph;
    Must(LoadCostGraph(path, graph));
    std::string text;
    for (const CostNode& node : graph.nodes) {
      text += node.name;
      for (const CostNode::Input& input : node.inputs) text += Str("<", input.node);
      text += " ";
    }
    EXPECT_EQ(text, "x a<0 b<1 c<1 ");
    EXPECT_EQ(CostsByName(graph)["c"].micros, 2);
  }
  const std::string timeline = TimelineJson(profile_of("b"));
  EXPECT_NE(timeline.find(R"("dur":2.0,"name":"b","ph":"X","pid":1,"tid":0,"ts":6.0)"),
            std::string::npos)
      << timeline;
}

}  // namespace
}  // namespace grapnel
