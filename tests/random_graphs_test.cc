#include "tests/random_graphs.h"

#include "gtest/gtest.h"
#include "tests/random_layers.h"
#include "tests/rewrite_harness.h"

namespace grapnel {
namespace {

TEST(RandomGraphs, OptimizedAgreesWithPlain) {
  for (uint64_t seed = 0; seed < 500; ++seed) ASSERT_EQ(CompareRandomGraph(seed), "") << seed;
}

TEST(RandomGraphs, OptimizedLayersAgreeWithPlain) {
  for (uint64_t seed = 0; seed < 600; ++seed) {
    const RandomLayers layers =
        OptimizeRandomLayers(seed, seed % 3 ? Target::kNative : Target::kPortable);
    ASSERT_TRUE(SameResults(layers.optimized, layers.original, 2e-3))
        << seed << ": " << layers.text;
  }
}

// In each, a variable's update is reached both through a fed value and through a control edge.
TEST(RandomGraphs, FedValuesCoverNoControlEdge) {
  for (const uint64_t seed : {56566, 62905, 67350, 72905, 84564, 85070}) {
    EXPECT_EQ(CompareRandomGraph(seed), "") << seed;
  }
}

}  // namespace
}  // namespace grapnel
