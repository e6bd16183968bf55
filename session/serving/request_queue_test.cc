#include "session/serving/request_queue.h"

#include <fstream>
#include <future>
#include <mutex>
#include <thread>

#include "gmock/gmock.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// A step that gives its feed back, fails on a negative value, and does not end before it is opened.
class RequestQueueTest : public ::testing::Test {
 protected:
  void Start(QueueOptions options, const char* op = "Identity(x)") {
    options.concurrency = 1;
    GrapplerItem item(ParseModule(
        Str("x = Placeholder(dtype=float32, shape=[?,?])\n axis = int32[]{0}\n y = ", op)));
    item.feeds = {{"x", Tensor::Of<float>({1, 1}, {0})}};
    item.fetches = {"y"};
    queue_ = std::make_unique<RequestQueue>(options);
    step_ = queue_->Add(item, [this](auto feeds, auto& outputs, const Cancellation&) -> Status {
      opened_.wait();
      shapes_.push_back(feeds[0].shape());
      for (const float value : feeds[0].template values<float>())
        GN_REQUIRE(value >= 0, "negative");
      outputs = {feeds[0]};
      return OkStatus();
    });
  }

  std::future<Status> Send(float value, Shape shape = {1, 1}, const Cancellation* stop = nullptr) {
    return std::async(std::launch::async, [=, this]() -> Status {
      const Tensor feed = Tensor::Of<float>(shape, std::vector<float>(NumElements(shape), value));
      std::vector<Tensor> outputs;
      GN_RETURN_IF_ERROR(step_.run({feed}, outputs, Cancellation(0, stop)));
      EXPECT_TRUE(outputs.at(0).IdenticalTo(feed));
      return OkStatus();
    });
  }

  // Returns once the request runs or waits.
  void Enqueue(float value, Shape shape = {1, 1}, const Cancellation* stop = nullptr) {
    const auto present = [&] {
      const RequestQueue::Counts counts = queue_->counts();
      return counts.running + counts.waiting;
    };
    const int before = present();
    sent_.push_back(Send(value, std::move(shape), stop));
    while (present() == before) std::this_thread::yield();
  }

  std::vector<bool> Finish() {
    gate_.set_value();
    std::vector<bool> passed;
    for (std::future<Status>& answer : sent_) passed.push_back(answer.get().ok());
    return passed;
  }

  std::promise<void> gate_;
  std::shared_future<void> opened_ = gate_.get_future();
  std::vector<Shape> shapes_;  // Of each step.
  std::unique_ptr<RequestQueue> queue_;
  QueuedStep step_;
  std::vector<std::future<Status>> sent_;
};

TEST_F(RequestQueueTest, RunsInOrderAndRefusesBeyondItsLength) {
  Start({.max_waiting = 2});
  for (const int width : {1, 2, 3}) Enqueue(1, {1, width});
  EXPECT_TRUE(absl::IsUnavailable(Send(1).get()));
  EXPECT_THAT(Finish(), ElementsAre(true, true, true));
  EXPECT_THAT(shapes_, ElementsAre(Shape{1, 1}, Shape{1, 2}, Shape{1, 3}));
}

TEST_F(RequestQueueTest, JoinsOnlyRequestsOfOneFormUpToTheLargestBatch) {
  Start({.batching = BatchingOptions{.max_batch_size = 4}});
  EXPECT_EQ(step_.why_unbatched, "");
  float value = 0;
  for (const Shape& shape : std::vector<Shape>{{1, 1}, {1, 2}, {1, 3}, {3, 2}, {1, 2}, {9, 3}})
    Enqueue(++value, shape);
  EXPECT_THAT(Finish(), ::testing::Each(true));
  EXPECT_THAT(shapes_,
              ElementsAre(Shape{1, 1}, Shape{4, 2}, Shape{1, 3}, Shape{1, 2}, Shape{9, 3}));
  EXPECT_EQ(queue_->counts().steps, 5);
  EXPECT_EQ(queue_->counts().requests, 6);
}

TEST_F(RequestQueueTest, WaitsForAFullBatch) {
  Start({.batching = BatchingOptions{.max_batch_size = 3, .batch_timeout_micros = 3'000'000'000}});
  Enqueue(1);
  Enqueue(2);
  sent_.push_back(Send(3));
  EXPECT_THAT(Finish(), ElementsAre(true, true, true));
  EXPECT_THAT(shapes_, ElementsAre(Shape{3, 1}));
}

TEST_F(RequestQueueTest, RunsABatchThatIsNotFullAfterItsTimeout) {
  Start({.batching = BatchingOptions{.batch_timeout_micros = 1000}});
  Enqueue(1);
  EXPECT_THAT(Finish(), ElementsAre(true));
}

TEST_F(RequestQueueTest, GivesNoRequestAnothersFailure) {
  Start({.batching = BatchingOptions()});
  Cancellation stop;
  Enqueue(1);
  Enqueue(2, {1, 1}, &stop);
  for (const float value : {3, -4, 5}) Enqueue(value);
  stop.Cancel();
  sent_[1].wait();
  EXPECT_THAT(Finish(), ElementsAre(true, false, true, false, true));
}

TEST_F(RequestQueueTest, SaysWhyItDoesNotBatch) {
  Start({.batching = BatchingOptions()}, "Cumsum(x, axis)");
  EXPECT_THAT(step_.why_unbatched, HasSubstr("Cumsum"));
  for (const float value : {1, 2, 3}) Enqueue(value);
  EXPECT_THAT(Finish(), ::testing::Each(true));
  EXPECT_EQ(shapes_.size(), 3);
}

TEST(BatchingOptionsTest, ReadsWhatItWritesAndNamesABadValue) {
  const std::string path = ::testing::TempDir() + "/batching.txt";
  const auto read = [&](const std::string& text) {
    std::ofstream(path) << text;
    return ReadBatchingParameters(path);
  };
  const BatchingOptions options{8, 500, 3, 2};
  EXPECT_EQ(read(FormatBatchingParameters(options)).value(), options);
  EXPECT_EQ(read("").value(), BatchingOptions());
  EXPECT_EQ(read("max_batch_size { value: 64 } enable_large_batch_splitting { value: true }"
                 "max_execution_batch_size { value: 16 } allowed_batch_sizes: [4, 16]")
                ->max_batch_size,
            16);
  EXPECT_THAT(read("pad_variable_length_inputs: true")->caveat, HasSubstr("no effect"));
  EXPECT_THAT(read("max_batch_size { value: 0 }").status().ToString(), HasSubstr("max_batch_size"));
  EXPECT_THAT(read("allowed_batch_sizes: 7").status().ToString(), HasSubstr("allowed_batch_sizes"));
}

}  // namespace
}  // namespace grapnel
