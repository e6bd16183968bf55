// tests/e2e/datasets_test.py compares whole pipelines with TensorFlow's.
#include "tests/runtime/plan_fixture.h"

namespace grapnel {
namespace {

constexpr char kNumbers[] = R"(
  zero = int64[]{0}
  one = int64[]{1}
  count = Placeholder(dtype=int64)
  numbers = RangeDataset(zero, count, one, output_types=[int64], output_shapes=[[]])
)";

TEST(Datasets, AnIteratorGivesBatchesAndThenEnds) {
  for (const ExecutorChoice& executor : kEveryExecutor) {
    PlanFixture plan(Str(kNumbers, R"(
      two = int64[]{2}
      batches = BatchDataset(numbers, two, output_types=[int64], output_shapes=[[?]])
      it = AnonymousIteratorV3(output_types=[int64], output_shapes=[[?]])
      start = MakeIterator(batches, it)
      a = IteratorGetNext(it, ^start, output_types=[int64], output_shapes=[[?]])
      b = IteratorGetNext(it, ^a, output_types=[int64], output_shapes=[[?]])
      wrong = IteratorGetNext(it, ^start, output_types=[float32], output_shapes=[[?]])
      early = IteratorGetNext(it, output_types=[int64], output_shapes=[[?]])
    )"),
                     executor);
    EXPECT_EQ(plan.Run("count=int64[]{3} a b"), "int64[2]{0, 1} int64[1]{2}");
    EXPECT_TRUE(Holds(plan.Run("count=int64[]{2} b"), "no more elements"));
    EXPECT_TRUE(Holds(plan.Run("count=int64[]{2} wrong"), "is int64[2], not float32"));
    EXPECT_TRUE(Holds(plan.Run("early"), "has not been given a dataset"));
  }
}

TEST(Datasets, RepeatingNothingEnds) {
  PlanFixture plan(Str(kNumbers, R"(
    always = int64[]{-1}
    repeated = RepeatDataset(numbers, always, output_types=[int64], output_shapes=[[]])
    y = DatasetToSingleElement(repeated, output_types=[int64], output_shapes=[[]])
  )"));
  EXPECT_TRUE(Holds(plan.Run("count=int64[]{0} y"), "has no element"));
}

TEST(Datasets, CallTheirFunctionsWithWhatTheyCaptured) {
  for (const ExecutorChoice& executor : kEveryExecutor) {
    PlanFixture plan(Str(kNumbers, R"(
      shifted = MapDataset(numbers, count, f=Sum, output_types=[int64], output_shapes=[[]])
      y = ReduceDataset(shifted, zero, f=Sum, Tstate=[int64], Targuments=[], output_types=[int64], output_shapes=[[]])
      short = MapDataset(numbers, f=Sum, Targuments=[], output_types=[int64], output_shapes=[[]])
      wrong = DatasetToSingleElement(short, output_types=[int64], output_shapes=[[]])
      held = VarHandleOp(dtype=variant, shape=[], shared_name='held')
      store = AssignVariableOp(held, shifted)
      stored = ReadVariableOp(held, dtype=variant)
      later = DatasetToSingleElement(stored, output_types=[int64], output_shapes=[[]])
      function Sum(a: int64, b: int64) -> (sum) {
        sum = AddV2(a, b)
      }
    )"),
                     executor);
    EXPECT_EQ(plan.Run("count=int64[]{4} y"), "int64[]{22}");
    EXPECT_TRUE(Holds(plan.Run("count=int64[]{1} wrong"), "takes other arguments"));
    EXPECT_EQ(plan.Run("count=int64[]{1} ^store"), "");
    EXPECT_TRUE(Holds(plan.Run("later"), "another step has made"));
  }
}

}  // namespace
}  // namespace grapnel
