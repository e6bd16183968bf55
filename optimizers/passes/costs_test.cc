// The choices that depend on devices and on measured costs.
#include "costs/machine.h"
#include "tests/rewrite_harness.h"

namespace grapnel {
namespace {

using MemoryMode = PassSettings::MemoryMode;

PassContext ContextFor(const Machine& machine) {
  return TestContext(Target(Target::kPortable, machine));
}

struct Rewritten {
  int64_t count(const std::string& rule) { return rewrites[rule]; }
  const Node& node(const char* name) const { return graph.node(Must(graph.ResolveNode(name))); }

  Graph graph;
  std::map<std::string, int64_t> rewrites;
};

// Also checks that the results stay.
Rewritten Rewrite(const GrapplerItem& plain, const char* spec, const PassContext& context,
                  MemoryMode mode = MemoryMode::kSchedule) {
  PassSettings settings = Must(PassSettings::Parse(spec));
  settings.fail_on_errors = true;
  settings.memory_mode = mode;
  GrapplerItem item = plain;
  std::map<std::string, int64_t> rewrites;
  for (PassReport& pass : Must(Optimize(item, settings, context)).passes) {
    rewrites.merge(pass.rewrites);
  }
  EXPECT_TRUE(SameResults(item, plain));
  return {std::move(item.module.graph), std::move(rewrites)};
}

constexpr char kNhwcLayers[] = R"(
    x = Placeholder(dtype=float32, shape=[2,5,4,2])
    w = float32[2,1,2,2]{1, -2, 3, 0.6, -1, 2, 0.25, 4}
    b = float32[2]{1, 2}
    c = Conv2D(x, w, strides=[1,2,1,1], padding='SAME')
    n = FusedBatchNormV3(c, b, b, b, b, is_training=false)
    r = Relu(n)
    axis = int32[]{3}
    j = ConcatV2(r, n, axis)
    y = MaxPool(j, ksize=[1,2,1,1], strides=[1,1,2,1], padding='VALID'))";

TEST(Layout, GoesToNchwOnlyForAGpuThatComputesInIt) {
  const GrapplerItem plain = ParseItem(kNhwcLayers);
  const Machine old_gpu = Must(Machine::Load("t4")), new_gpu = Must(Machine::Load("h100"));
  const Rewritten converted = Rewrite(plain, "default", ContextFor(old_gpu));
  EXPECT_EQ(CountOps(converted.graph, "Transpose"), 2);
  EXPECT_EQ(CountOps(converted.graph, "FusedBatchNormV3"), 0);
  for (const NodeId id : converted.graph.NodeIds()) {
    EXPECT_NE(converted.graph.node(id).attrs["data_format"].string(), "NHWC");
  }
  EXPECT_EQ(Rewrite(plain, "layout", ContextFor(new_gpu)).count("convert_to_nchw"), 0);
  EXPECT_EQ(Rewrite(plain, "layout", TestContext(Target::kPortable)).count("convert_to_nchw"), 0);

  GrapplerItem on_host = plain;
  on_host.module.graph.SetDevice(on_host.module.graph.Find("c"), "/device:CPU:0");
  EXPECT_EQ(Rewrite(on_host, "layout", ContextFor(old_gpu)).count("convert_to_nchw"), 0);
}

TEST(Layout, LeavesAConvolutionThatIsQuickerThanItsTransposes) {
  const GrapplerItem plain = ParseItem(R"(
    x = Placeholder(dtype=float32, shape=[1,2,32,32])
    w = float32[1,1,2,2]{1, 2, 3, 4}
    y = Conv2D(x, w, strides=[1,1,1,1], padding='SAME', data_format='NCHW'))");
  PassContext context = TestContext();
  for (const auto& [micros, conversions] : {std::pair(1.0, 0), {100.0, 1}}) {
    context.node_micros = {{"y", micros}};
    EXPECT_EQ(Rewrite(plain, "layout", context).count("convert_to_nhwc"), conversions);
  }
}

TEST(Siblings, MergeWhereTheyWereMeasuredToBeTiny) {
  const GrapplerItem plain = ParseItem(R"(
    x = Placeholder(dtype=float32, shape=[?,4])
    v = float32[4,32]{1}
    w = float32[4,32]{2}
    y = MatMul(x, v)
    y1 = MatMul(x, w))");
  PassContext context = TestContext();
  EXPECT_EQ(Rewrite(plain, "arithmetic", context).count("merge_siblings"), 0);
  for (const auto& [micros, merges] : {std::pair(0.5, 1), {50.0, 0}}) {
    context.node_micros = {{"y", micros}, {"y1", micros}};
    EXPECT_EQ(Rewrite(plain, "arithmetic", context).count("merge_siblings"), merges);
  }
}

constexpr int kLayers = 6;

// Layers of MatMul and Tanh, and a backward pass that gives each weight's gradient.
GrapplerItem TrainingItem() {
  std::string text = R"(h0 = Placeholder(dtype=float32, shape=[2048,8])
    w = Placeholder(dtype=float32, shape=[8,8])
  )";
  for (int i = 1; i <= kLayers; ++i) {
    text += Str("p", i, " = MatMul(h", i - 1, ", w)\nh", i, " = Tanh(p", i, ")\n");
  }
  text += Str("gradients/h", kLayers, " = Neg(h", kLayers, ")\n");
  for (int i = kLayers; i >= 1; --i) {
    text += Str("gradients/a", i, " = TanhGrad(h", i, ", gradients/h", i, ")\n");
    text += Str("gradients/p", i, " = Maximum(p", i, ", gradients/a", i, ")\n");
    text += Str("gradients/h", i - 1, " = MatMul(gradients/p", i, ", w, transpose_b=true)\n");
  }
  for (int i = 1; i <= kLayers; ++i) {
    text += Str("y", i, " = MatMul(h", i - 1, ", gradients/p", i, ", transpose_a=true)\n");
  }
  return ParseItem(text);
}

TEST(Memory, RecomputesOnRequestAndOrdersWhereItPays) {
  const GrapplerItem plain = TrainingItem();
  for (const auto mode : {PassSettings::MemoryMode::kManual, PassSettings::MemoryMode::kSchedule,
                          PassSettings::MemoryMode::kRecompute}) {
    GrapplerItem item = plain;
    const PassSettings settings{.passes = {"memory"}, .fail_on_errors = true, .memory_mode = mode};
    auto rewrites = Must(Optimize(item, settings, TestContext())).passes[0].rewrites;
    EXPECT_EQ(rewrites["recompute"] > 0, mode == PassSettings::MemoryMode::kRecompute);
    // Until values are recomputed, the peak is where the forward pass ends, in any order.
    EXPECT_EQ(rewrites["free_memory_first"] > 0, mode == PassSettings::MemoryMode::kRecompute);
    EXPECT_TRUE(SameResults(item, plain));
  }
}

TEST(Memory, ComputesEachWeightsGradientBeforeGoingOn) {
  const GrapplerItem plain = TrainingItem();
  const auto waits = [&](Target target, MemoryMode mode) {
    return Rewrite(plain, "memory", TestContext(target), mode).count("early_weight_gradient");
  };
  // Nothing follows the first layer's.
  EXPECT_EQ(waits(Target::kNative, MemoryMode::kSchedule), kLayers - 1);
  EXPECT_EQ(waits(Target::kNative, MemoryMode::kManual), 0);
  EXPECT_EQ(waits(Target::kPortable, MemoryMode::kSchedule), 0);
}

TEST(Memory, DoesNotRecomputeWhatWasMeasuredToBeSlow) {
  PassContext context = TestContext();
  for (int i = 1; i <= kLayers; ++i) context.node_micros[Str("h", i)] = 1e4;
  EXPECT_EQ(Rewrite(TrainingItem(), "memory", context, MemoryMode::kRecompute).count("recompute"),
            0);
}

TEST(Memory, SwapsOnlyAsMuchAsTheGpuLacks) {
  const GrapplerItem plain = TrainingItem();
  const auto rewrite = [&](double mebibytes, MemoryMode mode) {
    const Machine machine = Must(Machine::Parse(Str(R"(
        version: 1 name: "small" type: GPU cores: 1 clock_ghz: 1 kernels_like: "h100"
        arithmetic { math: "float32" vector_gflops: 1000 }
        host_link { gigabytes_per_second: 12 }
        memory { gigabytes_per_second: 100 mebibytes: )",
                                                    mebibytes, "}")));
    return Rewrite(plain, "memory", ContextFor(machine), mode);
  };
  EXPECT_EQ(rewrite(2, MemoryMode::kSchedule).count("swap_to_host"), 0);
  EXPECT_EQ(rewrite(0.5, MemoryMode::kManual).count("swap_to_host"), 0);
  Rewritten tight = rewrite(0.75, MemoryMode::kSchedule);
  EXPECT_GT(tight.count("swap_to_host"), 0);
  EXPECT_LT(tight.count("swap_to_host"), rewrite(0.5, MemoryMode::kSchedule).count("swap_to_host"));
  // The first layer's values lie idle longest.
  EXPECT_EQ(tight.node("p1/Snapshot").device, "/device:CPU:0");
  EXPECT_EQ(NodeText(tight.graph, "gradients/p1"),
            "gradients/p1 = Maximum(p1/Snapshot, gradients/a1)");
}

TEST(Memory, SwapsAHintedInputOfANodeOnAGpu) {
  for (const std::string device : {"/device:GPU:0", "/device:CPU:0"}) {
    GrapplerItem item = ParseItem(R"(
      x = Placeholder(dtype=float32, shape=[?,4])
      a = Tanh(x)
      b = Exp(a)
      c = Neg(b)
      y = Mul(c, a))");
    Graph& graph = item.module.graph;
    for (const NodeId id : graph.NodeIds()) graph.SetDevice(id, device);
    graph.SetAttr(graph.Find("y"), "_swap_to_host", std::vector<int64_t>{1});
    const Rewritten result = Rewrite(item, "memory", TestContext(), MemoryMode::kManual);
    EXPECT_EQ(NodeText(result.graph, "a/Snapshot"),
              device == "/device:GPU:0" ? "a/Snapshot = Snapshot(a, ^b)" : "");
  }
}

}  // namespace
}  // namespace grapnel
