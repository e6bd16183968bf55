#include "tests/rewrite_harness.h"

namespace grapnel {
namespace {

TEST(KeptFunctionsTest, TheMainGraphCallsRewrittenCopies) {
  const GrapplerItem original = ParseItem(R"(
    x = Placeholder(dtype=float32, shape=[2])
    y = PartitionedCall(x, f=Outer, Tout=[float32])
    function Outer(a: float32) -> (b) {
      b = PartitionedCall(a, f=Inner, Tout=[float32])
    }
    function Inner(a: float32) -> (d) {
      b = Neg(a)
      c = Neg(b)
      d = Tanh(c)
    })");
  GrapplerItem item = original;
  item.keep_functions = true;
  Must(Optimize(item, Must(PassSettings::Parse("arithmetic")), TestContext(Target::kPortable)));
  for (const auto& [name, function] : original.module.functions) {
    EXPECT_EQ(item.module.FindFunction(name), function.get());
  }
  const auto callee = [&](const Graph& graph, const char* node) -> const Graph& {
    return item.module.FindFunction(CalledFunctions(graph.node(graph.Find(node)))[0])->body;
  };
  EXPECT_EQ(CountOps(callee(callee(item.module.graph, "y"), "b"), "Neg"), 0);
  EXPECT_TRUE(SameResults(item, original));
}

}  // namespace
}  // namespace grapnel
