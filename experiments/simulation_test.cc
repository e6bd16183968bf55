#include "clusters/virtual_cluster.h"
#include "costs/onednn_kernels.h"
#include "experiments/ab.h"
#include "experiments/calibrate.h"
#include "experiments/drift.h"
#include "experiments/measure.h"
#include "experiments/microbenchmarks.h"
#include "experiments/step_timing.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {
namespace {

ClusterFactory Simulating(const Machine& machine) {
  return [machine]() -> StatusOr<std::unique_ptr<Cluster>> {
    auto cluster = std::make_unique<VirtualCluster>(machine);
    GN_RETURN_IF_ERROR(cluster->Provision());
    return cluster;
  };
}

GrapplerItem ItemOf(absl::string_view graph, const Shape& input) {
  GrapplerItem item(ParseModule(graph));
  item.feeds = {{"x", RandomFloats(input, 1)}};
  item.fetches = {"y"};
  return item;
}

TEST(VirtualCluster, ServesMeasureAndAb) {
  const GrapplerItem item = ItemOf(R"(
    x = Placeholder(dtype=float32, shape=[?,64])
    v = VarHandleOp(dtype=float32, shape=[64,64])
    w = ReadVariableOp(v, dtype=float32)
    square = MatMul(w, w)
    y = MatMul(x, square))",
                                   {8, 64});
  const ClusterFactory factory = Simulating(Must(Machine::Load("h100")));
  const auto cluster = Must(StartCluster(factory, item, PassSettings()));
  const Measurement measurement = Must(Measure(*cluster, item, {.steps = 2}));
  EXPECT_GT(measurement.step_micros.estimate, measurement.nodes[0].micros);
  EXPECT_EQ(measurement.nodes[0].op, "MatMul");
  EXPECT_EQ(measurement.nodes[0].device, "/device:GPU:0");
  // As in a real session, the product of weights that the step only reads is folded.
  const AbResult result = Must(
      RunAbTest(factory, {item, PassSettings()}, {item, PassSettings::Default()}, {.steps = 1}));
  EXPECT_EQ(result.verdict, Verdict::kFaster);
}

TEST(VirtualCluster, RefusesWhatOverflowsUntilPlacementSpreadsIt) {
  const GrapplerItem item = ItemOf(R"(
    x = Placeholder(dtype=float32, shape=[?,60000])
    v = VarHandleOp(dtype=float32, shape=[60000,50000])
    u = VarHandleOp(dtype=float32, shape=[50000,60000])
    first = ReadVariableOp(v, dtype=float32)
    second = ReadVariableOp(u, dtype=float32)
    h = MatMul(x, first)
    y = MatMul(h, second))",
                                   {1, 60000});
  const ClusterFactory factory = Simulating(Must(Machine::Load("2xt4")));
  const auto step = [&](const char* passes) {
    return Must(StartCluster(factory, item, Must(PassSettings::Parse(passes))))->Step(nullptr);
  };
  EXPECT_TRUE(FailsWith(step("default").status(), absl::StatusCode::kResourceExhausted, "'v'"));
  EXPECT_GT(Must(step("default,+placement")).micros, 24e9 / 320e3);
}

// A simulated machine whose first steps are slow, and so are those that follow a trace.
class ColdCluster final : public Cluster {
 public:
  explicit ColdCluster(const Machine& machine) : Cluster(0), warm_(machine) {}

  std::string type() const override { return "cold"; }
  Status Provision() override {
    GN_RETURN_IF_ERROR(warm_.Provision());
    devices_ = warm_.GetDevices();
    return OkStatus();
  }
  Status Initialize(const GrapplerItem& item) override { return warm_.Initialize(item); }
  Status Shutdown() override { return warm_.Shutdown(); }

  Status Prepare(const Module& graph, const Feeds& feeds,
                 const std::vector<std::string>& fetches) override {
    warm_.MergeConfig(config());
    return warm_.Prepare(graph, feeds, fetches);
  }

  StatusOr<StepResult> Step(proto::RunMetadata* metadata) override {
    GN_ASSIGN_OR_RETURN(StepResult step, warm_.Step(metadata));
    if (steps_since_trace_++ < 2) step.micros *= 2;
    if (metadata) steps_since_trace_ = 0;
    return step;
  }

 private:
  VirtualCluster warm_;
  int steps_since_trace_ = 0;
};

TEST(Calibrate, LearnsAMachineFromItsWarmSteps) {
  const Machine machine = Must(Machine::Load("ryzen-7950x"));
  const ClusterFactory real = Simulating(machine);
  const ClusterFactory cold = [&]() -> StatusOr<std::unique_ptr<Cluster>> {
    auto cluster = std::make_unique<ColdCluster>(machine);
    GN_RETURN_IF_ERROR(cluster->Provision());
    return cluster;
  };
  const Calibration calibration = Must(Calibrate(cold, {.seconds = 0}));
  EXPECT_EQ(calibration.profile.drift(), 0);
  const ClusterFactory learnt = Simulating(Must(Machine::Parse(ProfileText(calibration.profile))));
  for (const BenchmarkFamily family : {BenchmarkFamily::kConvolutions, BenchmarkFamily::kSmallOps,
                                       BenchmarkFamily::kLookups, BenchmarkFamily::kGradients}) {
    const GrapplerItem unseen = Must(MakeMicrobenchmark(family, 1000));
    const auto micros = [&](const ClusterFactory& factory) {
      return Must(Must(StartCluster(factory, unseen, PassSettings()))->Step(nullptr)).micros;
    };
    EXPECT_NEAR(micros(learnt) / micros(real), 1, 0.15);
  }
}

TEST(DriftLog, CountsASlowSpellButNotOneSlowTiming) {
  DriftLog blip, spell;
  for (int i = 0; i < 40; ++i) {
    blip.Add({i == 20 ? 300.0 : 100, 10});
    spell.Add({10, i >= 20 && i < 30 ? 150.0 : 100});
  }
  EXPECT_EQ(blip.Drift(), 0);
  EXPECT_EQ(spell.Drift(), 0.5);
  const std::vector<bool> calm = blip.CalmGaps();
  EXPECT_EQ(std::ranges::count(calm, false), 2);
  EXPECT_FALSE(calm[19] || calm[20]);
  EXPECT_EQ(blip.Slowdowns(4), (std::vector<double>{1, 1, 3, 1}));
}

TEST(SampleKernels, SharesTheStepAmongKernelsThatRanAsExpected) {
  const GrapplerItem item = ItemOf(R"(
    x = Placeholder(dtype=float32, shape=[?,4])
    w = float32[4,4]{1}
    v = float32[4]{1}
    a = MatMul(x, w)
    fused = BiasAdd(a, v)
    b = MatMul(fused, w)
    split = BiasAdd(b, v)
    y = Softmax(split))",
                                   {8, 4});
  Workload workload = Must(BuildWorkload(item));
  LowerToOneDnnKernels(workload);
  const StepTiming timing{
      210, {{"fused", {40}}, {"b", {20}}, {"split", {10}}, {"y", {20}}, {"unforeseen", {10}}}};
  const TimedGraph graph = SampleKernels(workload, timing, {.step_micros = 10});
  ASSERT_EQ(graph.samples.size(), 2);
  EXPECT_EQ(graph.samples[0].call.op, "_MklNativeFusedMatMul");
  EXPECT_DOUBLE_EQ(graph.samples[0].micros, 80);
  EXPECT_DOUBLE_EQ(graph.samples[1].micros, 40);
}

TEST(Microbenchmarks, BuildInEveryBandAndHaveOneTargetInTensorFlow) {
  for (int family = 0; family <= static_cast<int>(BenchmarkFamily::kSmallMatMuls); ++family) {
    for (uint64_t seed = 0; seed < 6; ++seed) {
      const GrapplerItem item = Must(MakeMicrobenchmark(static_cast<BenchmarkFamily>(family), seed,
                                                        {.is_for_tensorflow = true}));
      EXPECT_EQ(item.fetches.size(), 1);
    }
  }
}

TEST(VirtualCluster, PredictsTensorFlowOnACpuThatWasCalibratedInIt) {
  const GrapplerItem item = ItemOf(R"(
    x = Placeholder(dtype=float32, shape=[?,4])
    w = float32[4,4]{1}
    v = float32[4]{1}
    zeros = float32[4]{0}
    folded = Neg(w)
    product = MatMul(x, folded)
    same = Identity(product)
    biased = BiasAdd(same, v)
    active = Relu(biased)
    shifted = BiasAdd(active, zeros)
    y = Softmax(shifted))",
                                   {8, 4});
  const ClusterFactory factory = Simulating(Must(Machine::Parse(R"(
    version: 1 cores: 1 clock_ghz: 1 tensorflow_kernels: "2.19" step_us: 100 call_tensor_us: 10
    arithmetic { math: "float32" vector_gflops: 1 }
    memory { mebibytes: 1 gigabytes_per_second: 1e6 }
    kernels { terms { fixed_us: 1 } })")));
  const auto cluster = Must(StartCluster(factory, item, PassSettings()));
  EXPECT_EQ(cluster->runtime().name, "tensorflow");
  EXPECT_NEAR(Must(cluster->Step(nullptr)).micros, 100 + 2 * 10 + 2, 1e-3);
}

}  // namespace
}  // namespace grapnel
