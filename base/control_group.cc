#include "base/control_group.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace grapnel {
namespace {

using Words = std::vector<std::string>;

struct Mount {
  std::string controller;  // Empty for cgroup v2, whose one hierarchy has them all.
  std::string group;       // The one that shows at `folder`.
  std::string folder;
};

// The process's group, by controller, from lines such as "4:cpu,cpuacct:/a/b" and "0::/a/b".
std::map<std::string, std::string> ReadGroups(const std::string& root) {
  std::map<std::string, std::string> groups;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    for (const std::string& name : Words(absl::StrSplit(fields[1], ','))) groups[name] = fields[2];
  }
  return groups;
}

// From lines such as "37 36 0:33 /a /sys/fs/cgroup/cpu rw shared:9 - cgroup cgroup rw,cpu".
std::vector<Mount> ReadMounts(const std::string& root) {
  // Where a container sees its own group, in a sandbox that lists no mounts too.
  std::vector<Mount> mounts = {{"", "/", "/sys/fs/cgroup"}};
  std::ifstream file(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    const Words fields = absl::StrSplit(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    Mount mount;
    if (dash - fields.begin() < 6 || fields.end() - dash < 4 ||
        !absl::CUnescape(fields[3], &mount.group) || !absl::CUnescape(fields[4], &mount.folder)) {
      continue;
    }
    if (dash[1] == "cgroup2") mounts.push_back(mount);
    if (dash[1] != "cgroup") continue;
    for (const std::string& option : Words(absl::StrSplit(dash[3], ','))) {
      mount.controller = option;
      if (option == "cpu" || option == "memory") mounts.push_back(mount);
    }
  }
  return mounts;
}

// The folders of `group` and of the groups above it, as far as the mount shows them.
Words FoldersOf(const std::string& group, const Mount& mount) {
  Words folders = {mount.folder};
  const std::string path = group + "/";
  absl::string_view inner = path;
  if (absl::ConsumePrefix(&inner, mount.group == "/" ? "/" : mount.group + "/")) {
    for (const std::string& name : Words(absl::StrSplit(inner, '/', absl::SkipEmpty()))) {
      if (name == "..") break;
      folders.push_back(folders.back() + "/" + name);
    }
  }
  return folders;
}

template <typename T>
void Tighten(std::optional<T>& limit, T bound) {
  limit = std::min(limit.value_or(bound), bound);
}

// No limit is spelt "max", which does not parse, or -1, or a number near 2^63.
void ReadGroup(const std::string& folder, ControlGroupLimits& limits) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) {
    Tighten(limits.cores, static_cast<double>(quota) / static_cast<double>(period));
  }
  const auto read_bytes = [&](std::istream&& file) {
    constexpr int64_t kUnlimited = int64_t{1} << 62;
    if (int64_t bytes = 0; file >> bytes && bytes > 0 && bytes < kUnlimited) {
      Tighten(limits.memory_bytes, bytes);
    }
  };
  read_bytes(std::ifstream(folder + "/memory.max"));
  read_bytes(std::ifstream(folder + "/memory.limit_in_bytes"));
  // Version 1 also tells of the groups above the mount.
  std::ifstream statistics(folder + "/memory.stat");
  for (std::string word; statistics >> word;) {
    if (word == "hierarchical_memory_limit") return read_bytes(std::move(statistics));
  }
}

}  // namespace

ControlGroupLimits ReadControlGroupLimits(const std::string& root) {
  std::map<std::string, std::string> groups = ReadGroups(root);
  ControlGroupLimits limits;
  for (const Mount& mount : ReadMounts(root)) {
    for (const std::string& folder : FoldersOf(groups[mount.controller], mount)) {
      ReadGroup(root + folder, limits);
    }
  }
  return limits;
}

}  // namespace grapnel
