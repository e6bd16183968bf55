#include "server/models/version_folders.h"

#include <sys/stat.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "formats/files.h"
#include "formats/meta_graph.h"

namespace grapnel {
namespace {

// An asset may be a link to any tree.
constexpr size_t kMaxStampedEntries = 100'000;

std::optional<int64_t> VersionNamed(const std::string& name) {
  int64_t number = 0;
  if (!std::ranges::all_of(name, absl::ascii_isdigit) || !absl::SimpleAtoi(name, &number))
    return std::nullopt;
  return number;
}

}  // namespace

StatusOr<VersionFolders> ListVersions(const std::string& path) {
  GN_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(path));
  VersionFolders versions;
  for (const std::string& name : names) {
    const std::optional<int64_t> number = VersionNamed(name);
    if (number && IsFolder(JoinPath(path, name))) versions[*number] = JoinPath(path, name);
  }
  return versions;
}

bool IsOneModel(const std::string& path) {
  return !IsFolder(path) || PathExists(JoinPath(path, kSavedModelBinary)) ||
         PathExists(JoinPath(path, kSavedModelText));
}

int64_t VersionOfOneModel(const std::string& folder) {
  return VersionNamed(FileNameOf(AbsolutePath(folder))).value_or(1);
}

FolderStamp StampOf(const std::string& folder) {
  FolderStamp stamp;
  std::set<std::pair<dev_t, ino_t>> listed;  // Links can make a loop.
  std::deque<std::string> pending = {kSavedModelBinary, kSavedModelText, kVariablesFolder,
                                     "assets.extra", kAssetsFolder};
  for (size_t i = 0; i < std::min(pending.size(), kMaxStampedEntries); ++i) {
    const std::string path = JoinPath(folder, pending[i]);
    struct stat facts {};
    if (stat(path.c_str(), &facts) != 0) continue;
    if (!S_ISDIR(facts.st_mode)) {
      stamp[pending[i]] = {facts.st_ino, facts.st_size,
                           facts.st_ctim.tv_sec * 1'000'000'000 + facts.st_ctim.tv_nsec};
    } else if (listed.emplace(facts.st_dev, facts.st_ino).second) {
      for (const std::string& name : ListFolder(path).value_or(std::vector<std::string>()))
        pending.push_back(JoinPath(pending[i], name));
    }
  }
  return stamp;
}

bool OnlyAssetsGrew(const FolderStamp& before, const FolderStamp& after) {
  bool grew = false;
  size_t kept = 0;
  for (const auto& [path, now] : after) {
    const auto old = before.find(path);
    const bool is_new = old == before.end();
    kept += !is_new;
    if (!is_new && old->second == now) continue;
    const bool is_asset = path.starts_with(Str(kAssetsFolder, "/"));
    if (!is_new && !(is_asset && now.inode == old->second.inode && now.bytes > old->second.bytes))
      return false;
    grew |= is_asset;
  }
  return grew && kept == before.size();
}

}  // namespace grapnel
