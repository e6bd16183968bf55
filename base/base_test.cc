#include <sched.h>

#include <atomic>
#include <cmath>
#include <deque>
#include <random>
#include <thread>

#include "base/cancellation.h"
#include "base/convert.h"
#include "base/numeric_types.h"
#include "base/statistics.h"
#include "base/thread_pool.h"
#include "tests/expect.h"

namespace grapnel {
namespace {

using absl::StatusCode;

TEST(ShapeTest, BroadcastClaimsOnlyWhatIsCertain) {
  constexpr int64_t kSymbol = -5, kOtherSymbol = -6;
  EXPECT_EQ(Must(BroadcastShapes({kSymbol, 1, 3}, {4, kUnknownDim})),
            PartialShape({kSymbol, 4, 3}));
  EXPECT_EQ(Must(BroadcastShapes({kSymbol}, {kOtherSymbol})), PartialShape({kUnknownDim}));
  EXPECT_TRUE(
      FailsWith(BroadcastShapes({2}, {3}).status(), StatusCode::kInvalidArgument, "[2] and [3]"));
  EXPECT_FALSE(PartialShape({kUnknownDim}).ProvenEqualTo({kUnknownDim}));
  EXPECT_TRUE(PartialShape({kSymbol}).ProvenEqualTo({kSymbol}));
}

TEST(TensorTest, ImpossibleSizesAreErrors) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_TRUE(FailsWith(Tensor::Allocate(DType::kFloat, {kHuge, kHuge}).status(),
                        StatusCode::kInvalidArgument, "overflows"));
  EXPECT_TRUE(FailsWith(Tensor::Allocate(DType::kFloat, {-2}).status(),
                        StatusCode::kInvalidArgument, "negative"));
  EXPECT_TRUE(FailsWith(Tensor::Allocate(DType::kFloat, {kHuge, 1024}).status(),
                        StatusCode::kResourceExhausted, "`max_memory`"));
  EXPECT_TRUE(FailsWith(Tensor::FromBytes(DType::kFloat, {2}, "abc").status(),
                        StatusCode::kInvalidArgument, "needs 8 bytes"));
}

TEST(TensorTest, ViewsKeepTheirBufferAliveUntilTheLastGoes) {
  const int64_t before = MemoryInUse();
  Tensor row = ParseTensor("string[2,1]{'a', 'b'}").Rows(1, 2);
  EXPECT_TRUE(row.is_unique());
  EXPECT_EQ(row.ToString(1), "string[1,1]{'b'}");
  row.Reset();
  EXPECT_EQ(MemoryInUse(), before);
}

TEST(ConvertTest, EveryHalfSurvivesFloatAndTiesRoundToEven) {
  for (int bits = 0; bits < 0x10000; ++bits) {
    const auto value = static_cast<float>(std::bit_cast<Half>(static_cast<uint16_t>(bits)));
    ASSERT_EQ(Half(value).bits, std::isnan(value) ? (bits & 0x8000) | 0x7e00 : bits);
  }
  EXPECT_EQ(static_cast<float>(Half(2049)), 2048);
  EXPECT_EQ(static_cast<float>(Half(2051)), 2052);
  EXPECT_TRUE(std::isinf(static_cast<float>(Half(65520))));
  EXPECT_EQ(static_cast<float>(Bfloat16(257)), 256);
}

TEST(ConvertTest, FloatsTruncate) {
  EXPECT_TRUE(Near(Must(Convert(ParseTensor("float32[3]{-1.9, 2.9, nan}"), DType::kInt32)),
                   ParseTensor("int32[3]{-1, 2, -2147483648}")));
}

TEST(ThreadPoolTest, RunsEachItemOnceFromManyCallers) {
  ThreadPool pool(3);
  const auto count_all = [&] {
    for (int count = 0; count < 300; ++count) {
      std::vector<int> visits(count);
      pool.ParallelFor(count, 1e6, [&](int64_t begin, int64_t end) {
        pool.Run(end - begin, [&](int64_t task, int) { ++visits[begin + task]; });
      });
      ASSERT_EQ(visits, std::vector<int>(count, 1));
    }
  };
  std::thread other(count_all);
  count_all();
  other.join();
}

TEST(ThreadPoolTest, LeavesTheCoresToCallersThatFillThem) {
  ThreadPool pool(AvailableCores());
  std::deque<ThreadPool::Caller> callers;
  for (int i = 0; i < AvailableCores(); ++i) callers.emplace_back(pool);
  pool.Run(1000, [](int64_t, int worker) { EXPECT_EQ(worker, 0); });
  if (AvailableCores() == 1) return;

  callers.pop_back();
  std::atomic<int> started = 0;
  pool.Run(2, [&](int64_t, int) {
    for (++started; started < 2;) std::this_thread::yield();  // Ends only with a worker's help.
  });
}

TEST(ThreadPoolTest, StartsNoThreadThatWouldLackACore) {
  std::thread([] {
    cpu_set_t one_core{};
    CPU_SET(sched_getcpu(), &one_core);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one_core), &one_core), 0);
    EXPECT_EQ(AvailableCores(), 1);
    ThreadPool pool(64);
    EXPECT_LE(pool.size(), 4);
    pool.Run(64, [](int64_t, int worker) {
      std::this_thread::yield();
      EXPECT_EQ(worker, 0);
    });
  }).join();
}

TEST(ThreadPoolTest, PassesOnAnExceptionAndStaysUsable) {
  ThreadPool pool(2);
  EXPECT_THROW(pool.Run(8, [](int64_t, int) { throw std::bad_alloc(); }), std::bad_alloc);
  std::atomic<int> runs = 0;
  pool.Run(8, [&](int64_t, int) { ++runs; });
  EXPECT_EQ(runs, 8);
}

TEST(CancellationTest, FollowsItsParentAndItsDeadline) {
  Cancellation parent;
  const Cancellation child(0, &parent);
  EXPECT_TRUE(child.Check().ok());
  parent.Cancel();
  EXPECT_EQ(child.Check().code(), StatusCode::kCancelled);
  const Cancellation brief(1e-6);
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(brief.Check().code(), StatusCode::kDeadlineExceeded);
}

TEST(StatisticsTest, IntervalsCoverTheTruthNineteenTimesInTwenty) {
  constexpr int kTrials = 2000;
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  for (const int count : {6, 12, 50}) {
    int means = 0, medians = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      std::vector<double> samples(count);
      for (double& sample : samples) sample = normal(random);
      const auto covers = [](const Interval& interval) {
        return interval.low <= 0 && interval.high >= 0;
      };
      means += covers(MeanInterval(samples));
      medians += covers(MedianInterval(samples));
    }
    EXPECT_NEAR(means, 0.95 * kTrials, 0.02 * kTrials) << count;
    EXPECT_GT(medians, 0.94 * kTrials) << count;
  }
}

TEST(TextTest, SuggestsOnlyNearNames) {
  EXPECT_EQ(DidYouMean("constfld", {"remap", "constfold"}), " Did you mean 'constfold'?");
  EXPECT_EQ(DidYouMean("zebra", {"constfold"}), "");
}

}  // namespace
}  // namespace grapnel
