#include <algorithm>

#include "tests/rewrite_harness.h"

namespace grapnel {
namespace {

using Names = std::vector<std::string>;

constexpr const char* kState = R"(
    x = Placeholder(dtype=float32, shape=[1,2])
    w = VarHandleOp(dtype=float32, shape=[2,2])
    b = VarHandleOp(dtype=float32, shape=[2])
    queue = FIFOQueueV2(component_types=[float32])
    )";

Names ConstantsOf(const std::string& step) {
  return Must(ReadOnlyVariables(ParseItem(kState + step)));
}

// Both kinds of loop over `s`, which ends when an element of it is large. `body` gives `result`
// from `s` and the handles `hw`, `hb` and `hq`. `loop` is the last `s`.
std::vector<std::string> Loops(const std::string& body) {
  const char* arguments = "(s: float32, hw: resource, hb: resource, hq: resource)";
  return {Str("loop = While(x, w, b, queue, cond=More, body=Step)\n function More", arguments,
              R"( -> (less) {
      axes = int32[2]{0, 1}
      largest = Max(s, axes)
      limit = float32[]{9}
      less = Less(largest, limit)
    }
    function Step)",
              arguments, " -> (result, hw, hb, hq) {\n", body, "\n}\n"),
          Str(R"(enter = Enter(x, frame_name='f')
    hw = Enter(w, frame_name='f', is_constant=true)
    hb = Enter(b, frame_name='f', is_constant=true)
    hq = Enter(queue, frame_name='f', is_constant=true)
    merge = Merge(enter, next, T=float32)
    axes = Const(^merge, value=int32[2]{0, 1})
    largest = Max(merge, axes)
    limit = Const(^merge, value=float32[]{9})
    less = Less(largest, limit)
    more = LoopCond(less)
    switch = Switch(merge, more)
    s = Identity(switch:1)
    )",
              body, "\n next = NextIteration(result)\n loop = Exit(switch)\n")};
}

TEST(Waits, AReadAfterABlockingOpIsNoConstant) {
  for (const char* wait : {"wait = QueueDequeueV2(queue, component_types=[float32])",
                           "mutex = MutexV2()\n wait = MutexLock(mutex)"}) {
    EXPECT_EQ(ConstantsOf(Str(wait, R"(
      early = ReadVariableOp(w, dtype=float32)
      late = ReadVariableOp(b, ^wait, dtype=float32)
      y = AddV2(early, late))")),
              Names{"w"});
  }
}

TEST(Waits, AreFollowedIntoAndOutOfFunctions) {
  const char* functions = R"(
    function Wait(q: resource, h: resource) -> (sum) {
      before = ReadVariableOp(h, dtype=float32)
      item = QueueDequeueV2(q, component_types=[float32])
      sum = AddV2(item, before)
    }
    function Read(h: resource) -> (value) {
      value = ReadVariableOp(h, dtype=float32)
    })";
  EXPECT_EQ(ConstantsOf(Str(R"(
      wait = StatefulPartitionedCall(queue, w, f=Wait, Tout=[float32])
      y = StatefulPartitionedCall(b, ^wait, f=Read, Tout=[float32]))",
                            functions)),
            Names{"w"});
}

TEST(Waits, ADecoderKeepsItsWeights) {
  for (const std::string& loop : Loops(R"(
      weights = ReadVariableOp(hw, ^s, dtype=float32)
      bias = ReadVariableOp(hb, ^s, dtype=float32)
      product = MatMul(s, weights)
      result = BiasAdd(product, bias))")) {
    EXPECT_EQ(ConstantsOf(loop + "y = Identity(loop)"), (Names{"w", "b"})) << loop;
  }
}

TEST(Waits, APolledVariableIsNoConstantNorIsOneReadAfterIt) {
  for (const std::string& loop : Loops(R"(
      flags = ReadVariableOp(hb, ^s, dtype=float32)
      result = Maximum(s, flags))")) {
    EXPECT_EQ(ConstantsOf(loop + "y = ReadVariableOp(w, ^loop, dtype=float32)"), Names{}) << loop;
    EXPECT_EQ(ConstantsOf(loop + "early = ReadVariableOp(w, dtype=float32)\n y = Mul(loop, early)"),
              Names{"w"});
  }
}

TEST(Waits, ThePassesKeepAPollThatIsOnlyWaitedFor) {
  for (const std::string& loop : Loops("result = ReadVariableOp(hb, ^s, dtype=float32)")) {
    GrapplerItem item = ParseItem(kState + loop + "y = ReadVariableOp(w, ^loop, dtype=float32)");
    Must(Optimize(item, PassSettings::Default(), TestContext()));
    const Graph& graph = item.module.graph;
    EXPECT_EQ(CountOps(graph, "While") + CountOps(graph, "LoopCond"), 1) << loop;
  }
}

TEST(Waits, AMatMulOfNothingThatTheLoopCarriesIsAPoll) {
  for (const std::string& loop : Loops(R"(
      flags = ReadVariableOp(hw, ^s, dtype=float32)
      ones = Const(^s, value=float32[1,2]{1})
      result = MatMul(ones, flags))")) {
    EXPECT_EQ(std::ranges::count(ConstantsOf(loop + "y = Identity(loop)"), "w"), 0) << loop;
  }
}

TEST(Waits, ALoopThatBlocksHasNoConstants) {
  for (const std::string& loop : Loops(R"(
      weights = ReadVariableOp(hw, ^s, dtype=float32)
      product = MatMul(s, weights)
      item = QueueDequeueV2(hq, ^s, component_types=[float32])
      result = AddV2(product, item))")) {
    EXPECT_EQ(std::ranges::count(ConstantsOf(loop + "y = Identity(loop)"), "w"), 0) << loop;
  }
}

}  // namespace
}  // namespace grapnel
