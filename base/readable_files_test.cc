#include "base/readable_files.h"

#include <filesystem>
#include <fstream>

#include "tests/expect.h"

namespace grapnel {
namespace {

namespace fs = std::filesystem;

class ReadableFilesTest : public testing::Test {
 protected:
  ReadableFilesTest() {
    fs::remove_all(root_);
    Write("secret");
  }

  std::string At(const std::string& name) const { return root_ / name; }
  std::string Write(const std::string& name) const {
    fs::create_directories((root_ / name).parent_path());
    std::ofstream(At(name)) << "x";
    return At(name);
  }
  std::string Link(const std::string& name, const std::string& target) const {
    fs::create_directories((root_ / name).parent_path());
    fs::create_symlink(target, At(name));
    return At(name);
  }

  const fs::path root_ = fs::path(testing::TempDir()) / "readable_files";
};

TEST_F(ReadableFilesTest, NothingIsReadableByDefault) {
  EXPECT_FALSE(ReadableFiles().Contains(At("secret")));
  EXPECT_TRUE(ReadableFiles::Everything().Contains(At("secret")));
}

TEST_F(ReadableFilesTest, APathCountsForWhereItLeads) {
  const ReadableFiles files = ReadableFiles::OfModel(Write("model/saved_model.pb"));
  Link("model/assets/inner", "../vocab");
  Link("model/assets/outer", "../../secret");
  Link("model/assets/dangling", "../../missing");
  Link("model/assets/loop", "loop");
  Link("model/assets.extra", "..");
  for (const char* name : {"model", "model/vocab", "model/a/b", "model/assets/inner",
                           "model/assets/.keep", "missing/../model/vocab"}) {
    EXPECT_TRUE(files.Contains(At(name))) << name;
  }
  for (const char* name :
       {"secret", "model2/vocab", "model/..", "model/assets/../../secret", "model/assets/outer",
        "model/assets/dangling", "model/assets/loop", "model/assets.extra/secret",
        "model/missing/../assets/outer", "model/.git/config", "model/a/.env"}) {
    EXPECT_EQ(files.Resolve(At(name)).status().code(), absl::StatusCode::kPermissionDenied) << name;
  }
  EXPECT_FALSE(files.Contains(At("model/..") + '\0' + "x"));
}

TEST_F(ReadableFilesTest, AModelMayBeLinksIntoAnotherTree) {
  const ReadableFiles runfiles =
      ReadableFiles::OfModel(Link("runfiles/saved_model.pb", Write("source/saved_model.pb")));
  EXPECT_TRUE(runfiles.Contains(Link("runfiles/assets/vocab", Write("source/assets/vocab"))));
  EXPECT_FALSE(runfiles.Contains(Link("runfiles/assets/key", At("secret"))));

  Write("blobs/1a");
  const ReadableFiles snapshot =
      ReadableFiles::OfModel(Link("snapshots/main/saved_model.pb", "../../blobs/1a"));
  EXPECT_TRUE(snapshot.Contains(Link("snapshots/main/assets/vocab", "../../../blobs/2b")));

  Write("unpacked.pb");
  const ReadableFiles archive =
      ReadableFiles::OfModel(Link("archive/saved_model.pb", "../unpacked.pb"));
  EXPECT_FALSE(archive.Contains(Link("archive/assets/key", "../../secret")));
}

TEST_F(ReadableFilesTest, HomeIsNoModelsOwnFolder) {
  setenv("HOME", At("me").c_str(), 1);
  Write("temporary/x");
  fs::permissions(At("temporary"), fs::perms::sticky_bit, fs::perm_options::add);
  for (const std::string folder : {"me/", "me/Downloads/", "temporary/", ""}) {
    const ReadableFiles files = ReadableFiles::OfModel(Write(folder + "net.meta"));
    for (const char* name : {"net.index", "net.data-00000-of-00001", "assets/vocab"}) {
      EXPECT_TRUE(files.Contains(At(folder + name))) << folder << name;
    }
    for (const char* name : {"", "net", "net.txt", "other.index", "letters/1"}) {
      EXPECT_FALSE(files.Contains(At(folder + name))) << folder << name;
    }
  }
  EXPECT_TRUE(ReadableFiles::OfModel(Write("me/net/net.pb")).Contains(At("me/net/vocab")));
}

TEST_F(ReadableFilesTest, WhatTheUserNamedIsReadable) {
  ReadableFiles files;
  files.AllowFile(Link("named", "secret"));
  files.AllowCheckpoint(At("run/step"));
  files.AllowCheckpoint(At("linked/step"));
  EXPECT_TRUE(files.Contains(At("named")));
  EXPECT_FALSE(files.Contains(At("secret")));
  EXPECT_TRUE(files.Contains(Write("run/step.index")));
  EXPECT_TRUE(files.Contains(Write("run/step.data-00000-of-00002")));
  EXPECT_FALSE(files.Contains(Link("run/step.data-00001-of-00002", "../secret")));
  EXPECT_FALSE(files.Contains(Write("run/notes")));
  EXPECT_TRUE(files.Contains(Link("linked/step.index", "../run/step.index")));
  EXPECT_TRUE(
      files.Contains(Link("linked/step.data-00000-of-00002", "../run/step.data-00000-of-00002")));
}

}  // namespace
}  // namespace grapnel
