#include "clusters/tensorflow/file_access.h"

#include "base/readable_files.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {
namespace {

constexpr char kPaths[] = R"(
  own = string[]{'/model/words'}
  other = string[]{'/secret'}
  path = Placeholder(dtype=string, shape=[])
  function Read(name: string) -> (read) {
    read = ReadFile(name)
  }
)";

GrapplerItem ItemOf(const std::string& nodes) {
  GrapplerItem item(ParseModule(kPaths + nodes));
  ReadableFiles readable;
  readable.AllowFile("/model/words");
  item.module.readable_files = std::make_shared<ReadableFiles>(readable);
  item.fetches = {"y"};
  return item;
}

testing::AssertionResult IsRefused(const GrapplerItem& item, const char* text) {
  return FailsWith(CheckFileAccess(item, false), absl::StatusCode::kPermissionDenied, text);
}

Feed Path(const char* name, const char* path) { return {name, Tensor::Scalar(std::string(path))}; }

TEST(FileAccess, FollowsAPathThroughCalls) {
  const auto call = [](const char* path) {
    return ItemOf(Str("y = PartitionedCall(", path, ", Tin=[string], Tout=[string], f=Read)"));
  };
  Must(CheckFileAccess(call("own"), false));
  EXPECT_TRUE(IsRefused(call("other"), "/secret"));
  GrapplerItem fed = call("own");
  fed.feeds = {Path("own", "/secret")};
  EXPECT_TRUE(IsRefused(fed, "/secret"));
}

TEST(FileAccess, ChecksEachRequestOfASharedStep) {
  GrapplerItem item = ItemOf("y = ReadFile(path)");
  item.feeds = {Path("path", "/model/words")};
  const FeedCheck check = Must(FileAccessOfFeeds(item, false));
  Must(check({item.feeds[0].value}));
  EXPECT_TRUE(FailsWith(check({Path("path", "/secret").value}), absl::StatusCode::kPermissionDenied,
                        "/secret"));
  EXPECT_FALSE(check({}).ok());
}

TEST(FileAccess, AComputedPathNeedsEveryFileToBeReadable) {
  GrapplerItem item = ItemOf("joined = AddV2(own, other)\ny = ReadFile(joined)");
  EXPECT_TRUE(IsRefused(item, "not known before it runs"));
  item.module.readable_files = std::make_shared<ReadableFiles>(ReadableFiles::Everything());
  Must(CheckFileAccess(item, false));
}

TEST(FileAccess, AVariableHoldsWhateverAnyNodeAssignsToIt) {
  const std::string asset = R"(
    v = VarHandleOp(dtype=string, shape=[], shared_name='v')
    init = AssignVariableOp(v, path)
    name = ReadVariableOp(v, dtype=string)
    y = ReadFile(name)
  )";
  const auto with_init = [](GrapplerItem item, const char* path) {
    item.init = {{"init", {Path("path", path)}}};
    return item;
  };
  Must(CheckFileAccess(with_init(ItemOf(asset), "/model/words"), false));
  EXPECT_TRUE(IsRefused(with_init(ItemOf(asset), "/secret"), "/secret"));
  const std::string alias = R"(
    w = VarHandleOp(dtype=string, shape=[], shared_name='v')
    swap = AssignVariableOp(w, other)
  )";
  EXPECT_TRUE(IsRefused(with_init(ItemOf(asset + alias), "/model/words"), "/secret"));
}

TEST(FileAccess, OnlyWhatRunsCounts) {
  GrapplerItem item = ItemOf("y = Identity(own)\nwrite = WriteFile(other, own)");
  Must(CheckFileAccess(item, false));
  item.init = {{"write"}};
  EXPECT_TRUE(IsRefused(item, "allow_file_writes"));
  Must(CheckFileAccess(item, true));
}

}  // namespace
}  // namespace grapnel
