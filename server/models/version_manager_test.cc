#include "server/models/version_manager.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>

#include "formats/files.h"
#include "tests/expect.h"

namespace grapnel {
namespace {

using absl::StatusCode;
using proto::ModelVersionStatus;

// Answers with the text of its files.
class FakeVersion final : public ServedVersion {
 public:
  FakeVersion(int64_t number, std::string content) : text(std::move(content)), number_(number) {}

  int64_t version() const override { return number_; }
  const proto::SignatureDefMap& signatures() const override {
    return proto::SignatureDefMap::default_instance();
  }
  StatusOr<KeyedTensors> Predict(const std::string&, const KeyedTensors&,
                                 const std::vector<std::string>&,
                                 const Cancellation&) const override {
    return Unimplemented();
  }
  StatusOr<proto::ClassificationResult> Classify(const std::string&, const proto::ExampleInput&,
                                                 const Cancellation&) const override {
    return Unimplemented();
  }
  StatusOr<proto::RegressionResult> Regress(const std::string&, const proto::ExampleInput&,
                                            const Cancellation&) const override {
    return Unimplemented();
  }

  const std::string text;

 private:
  const int64_t number_;
};

class VersionManagerTest : public testing::Test {
 protected:
  VersionManagerTest() { spec_.set_name("default"); }

  void Write(const std::string& version, const std::string& text,
             const std::string& file = "saved_model.pb") {
    Must(WriteFileAtomically(Str(base_, "/", version, "/", file), text));
  }
  void Remove(const std::string& version) { std::filesystem::remove_all(JoinPath(base_, version)); }

  Status Start(VersionPolicy policy = {.poll_seconds = 0}) {
    if (policy.path.empty()) policy.path = base_;
    const auto load =
        [this](const VersionToLoad& source) -> StatusOr<std::shared_ptr<const ServedVersion>> {
      const auto& [folder, number, replaced] = source;
      ++loads_;
      GN_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(folder + "/saved_model.pb"));
      if (during_load_) GN_RETURN_IF_ERROR(std::exchange(during_load_, nullptr)(Cancellation()));
      const std::string text(file.bytes());
      GN_REQUIRE(text != "broken", "version ", number, " is broken");
      return std::make_shared<FakeVersion>(number,
                                           text + ReadFile(folder + "/assets/a").value_or(""));
    };
    GN_ASSIGN_OR_RETURN(manager_, VersionManager::Start(policy, load, [](const std::string&) {}));
    return OkStatus();
  }

  std::string Serving() {
    const auto version = Must(manager_->Find(spec_));
    return Str(version->version(), " ", static_cast<const FakeVersion&>(*version).text);
  }
  std::string ServingOnceSettled() {
    while (manager_->Poll()) continue;
    return Serving();
  }
  ModelVersionStatus StatusOf(int64_t number) {
    proto::ModelSpec one = spec_;
    one.mutable_version()->set_value(number);
    return Must(manager_->Statuses(one)).model_version_status(0);
  }

  const std::string base_ = TestFolder();
  proto::ModelSpec spec_;
  std::atomic<int> loads_ = 0;
  std::function<Status(const Cancellation&)> during_load_;
  std::unique_ptr<VersionManager> manager_;
};

TEST_F(VersionManagerTest, StartsWithTheHighestVersionThatLoads) {
  EXPECT_TRUE(FailsWith(Start(), StatusCode::kNotFound, "neither a SavedModel"));
  Write("11", "broken");
  EXPECT_TRUE(FailsWith(Start(), StatusCode::kInvalidArgument, "version 11 is broken"));
  for (const char* name : {"9", "00010", "12.tmp", "+13", "99999999999999999999"})
    Write(name, name);
  Must(Start());
  EXPECT_EQ(Serving(), "10 00010");
  EXPECT_EQ(StatusOf(11).state(), ModelVersionStatus::END);
  EXPECT_EQ(StatusOf(11).status().error_message(), "version 11 is broken");
}

TEST_F(VersionManagerTest, OneModelHasItsFoldersNumberOrOne) {
  Write("7", "a");
  Write("mine", "b");
  Must(Start({.path = base_ + "/7/"}));
  EXPECT_EQ(ServingOnceSettled(), "7 a");
  Must(Start({.path = base_ + "/mine/saved_model.pb"}));
  EXPECT_EQ(ServingOnceSettled(), "1 b");
}

TEST_F(VersionManagerTest, FindsOnlyTheVersionInService) {
  Write("3", "a");
  Must(Start());
  spec_.mutable_version()->set_value(3);
  EXPECT_EQ(Serving(), "3 a");
  spec_.mutable_version()->set_value(0);
  EXPECT_TRUE(FailsWith(manager_->Find(spec_).status(), StatusCode::kNotFound, "version 3 is"));
  EXPECT_TRUE(FailsWith(manager_->Statuses(spec_).status(), StatusCode::kNotFound, "version 0"));
  spec_.clear_name();
  EXPECT_TRUE(FailsWith(manager_->Find(spec_).status(), StatusCode::kInvalidArgument, "'default'"));
}

TEST_F(VersionManagerTest, WaitsForACopyAndRetriesOnlyWhenFilesChange) {
  Write("1", "a");
  Must(Start());
  for (const char* part : {"b", "br", "broken"}) {
    Write("2", part);
    EXPECT_TRUE(manager_->Poll());
  }
  EXPECT_EQ(loads_, 1);
  EXPECT_EQ(ServingOnceSettled(), "1 a");
  EXPECT_EQ(ServingOnceSettled(), "1 a");
  EXPECT_EQ(loads_, 2);
  Write("2", "b");
  EXPECT_EQ(ServingOnceSettled(), "2 b");
  EXPECT_EQ(StatusOf(2).status().error_code(), 0);
}

TEST_F(VersionManagerTest, ABrokenVersionDoesNotHideAGoodOneBelowIt) {
  Write("1", "a");
  Must(Start());
  Write("3", "broken");
  EXPECT_EQ(ServingOnceSettled(), "1 a");
  Write("2", "b");
  EXPECT_EQ(ServingOnceSettled(), "2 b");
}

TEST_F(VersionManagerTest, RollsBackAndOutlivesItsFiles) {
  Write("1", "a");
  Write("2", "broken");
  Write("3", "c");
  Must(Start());
  Write("3", "overwritten");
  EXPECT_EQ(ServingOnceSettled(), "3 c");
  Remove("3");
  EXPECT_EQ(ServingOnceSettled(), "1 a");
  Remove("1");
  EXPECT_EQ(ServingOnceSettled(), "1 a");
  Remove("");
  EXPECT_EQ(ServingOnceSettled(), "1 a");
  Write("1", "anew");
  EXPECT_EQ(ServingOnceSettled(), "1 anew");
  EXPECT_EQ(StatusOf(1).state(), ModelVersionStatus::AVAILABLE);
}

TEST_F(VersionManagerTest, LoadsAgainWhenAStalledCopyOfAnAssetGoesOn) {
  Write("1", "a");
  Write("1", " half", "assets/a");
  Must(Start());
  std::ofstream(base_ + "/1/assets/a", std::ios::app) << " and the rest";
  EXPECT_EQ(ServingOnceSettled(), "1 a half and the rest");
  std::ofstream(base_ + "/1/assets/a") << "cut";
  EXPECT_EQ(ServingOnceSettled(), "1 a half and the rest");
}

TEST_F(VersionManagerTest, SurvivesAFileThatIsCutShortWhileItIsRead) {
  Write("1", "a");
  Must(Start());
  Write("2", std::string(1 << 16, 'b'));
  during_load_ = [&](const Cancellation&) {
    std::ofstream(base_ + "/2/saved_model.pb") << "b";
    return OkStatus();
  };
  EXPECT_EQ(ServingOnceSettled(), "1 a");
  EXPECT_EQ(StatusOf(2).status().error_code(), static_cast<int>(StatusCode::kAborted));
  EXPECT_EQ(ServingOnceSettled(), "2 b");
}

TEST_F(VersionManagerTest, ALoadHasALimitAndEndsWithThePolling) {
  std::promise<void> began;
  const auto hang = [&](const Cancellation& stop) {
    std::exchange(began, {}).set_value();
    while (stop.Check().ok()) usleep(1000);
    return stop.Check();
  };
  Write("1", "a");
  during_load_ = hang;
  EXPECT_TRUE(FailsWith(Start({.load_seconds = 0.01}), StatusCode::kDeadlineExceeded, "0.01 s"));
  Must(Start({.poll_seconds = 0.001}));
  std::future<void> loading = began.get_future();
  during_load_ = hang;
  Write("2", "b");
  loading.wait();
  EXPECT_EQ(StatusOf(2).state(), ModelVersionStatus::LOADING);
  manager_->StopPolling();
  EXPECT_EQ(Serving(), "1 a");
}

TEST_F(VersionManagerTest, FreesAVersionAfterItsLastRequest) {
  Write("1", "a");
  Must(Start({.poll_seconds = 0.001}));
  std::shared_ptr<const ServedVersion> held = Must(manager_->Find(spec_));
  const std::weak_ptr<const ServedVersion> watched = held;
  Write("2", "b");
  while (Serving() != "2 b") usleep(1000);
  EXPECT_EQ(StatusOf(1).state(), ModelVersionStatus::UNLOADING);
  held.reset();
  while (StatusOf(1).state() != ModelVersionStatus::END) usleep(1000);
  EXPECT_TRUE(watched.expired());
}

}  // namespace
}  // namespace grapnel
