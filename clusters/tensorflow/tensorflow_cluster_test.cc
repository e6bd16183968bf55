#include "clusters/tensorflow/tensorflow_cluster.h"

#include <cstdlib>

#include "clusters/tensorflow/node_names.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {
namespace {

TEST(TensorFlowCluster, IsUsableAfterATimeoutAndAfterACrash) {
  const Module graph = ParseModule("y = float32[]{5}");
  for (const auto& [fault, code] : {std::pair("step:hang", absl::StatusCode::kDeadlineExceeded),
                                    std::pair("step:crash", absl::StatusCode::kAborted)}) {
    setenv("FAKE_FAULT", fault, 1);
    TensorFlowCluster cluster(/*timeout_seconds=*/2, {"clusters/tensorflow/fake_python.py"});
    Must(cluster.Provision());
    EXPECT_TRUE(FailsWith(cluster.Run(graph, {}, {"y"}, nullptr), code, ""));
    unsetenv("FAKE_FAULT");
    Must(cluster.Prepare(graph, {}, {"y"}));
    const StepResult step = Must(cluster.Step(nullptr));
    EXPECT_EQ(step.micros, 7);
    EXPECT_TRUE(Near(step.outputs[0], ParseTensor("float32[]{5}")));
  }
}

TEST(TensorFlowCluster, ASharedStepGivesOutputs) {
  TensorFlowCluster cluster(/*timeout_seconds=*/60, {"clusters/tensorflow/fake_python.py"});
  Must(cluster.Provision());
  EXPECT_FALSE(cluster.ShareStep(2).ok());
  Must(cluster.Prepare(ParseModule("y = float32[]{5}"), {}, {"y"}));
  std::vector<Tensor> outputs;
  Must(Must(cluster.ShareStep(2))({}, outputs, Cancellation()));
  EXPECT_TRUE(Near(outputs.at(0), ParseTensor("float32[]{5}")));
}

TEST(RestoreNodeNames, TakesBackGrapplersNamesWhereTheyAreFree) {
  RunProfile profile;
  for (const char* name :
       {"_arg_a/x_1_0_2", "a/ArithmeticOptimizer/AddOpsRewrite_add_1", "mul",
        "ArithmeticOptimizer/HoistCommonFactor_mul", "a/body/_3/b/then/_41/x", "c/body/_5/x"}) {
    profile.spans.push_back({.name = name, .node = static_cast<int>(profile.spans.size())});
    profile.cost_graph.nodes.push_back({name});
  }
  RestoreNodeNames(ParseModule("c/body/_5/x = float32[]{1}").graph, profile);
  EXPECT_EQ(profile.spans[0].name, "a/x_1");
  EXPECT_EQ(profile.spans[1].name, "a/add_1");
  EXPECT_EQ(profile.cost_graph.nodes[1].name, "a/add_1");
  EXPECT_EQ(profile.spans[3].name, "ArithmeticOptimizer/HoistCommonFactor_mul");
  EXPECT_EQ(profile.spans[4].name, "a/body/b/then/x");
  EXPECT_EQ(profile.spans[5].name, "c/body/_5/x");
}

}  // namespace
}  // namespace grapnel
