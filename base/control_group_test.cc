#include "base/control_group.h"

#include <filesystem>
#include <fstream>
#include <map>

#include "tests/expect.h"

namespace grapnel {
namespace {

namespace fs = std::filesystem;

ControlGroupLimits LimitsIn(const std::map<std::string, std::string>& files) {
  const fs::path root = fs::path(testing::TempDir()) / "control_group";
  fs::remove_all(root);
  for (const auto& [name, text] : files) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  }
  return ReadControlGroupLimits(root);
}

TEST(ControlGroupTest, Version2TakesTheTightestOfNestedGroups) {
  const ControlGroupLimits limits = LimitsIn({
      {"proc/self/cgroup", "0::/pods/a:b/job"},
      {"proc/self/mountinfo", R"(30 2 0:26 / /my\040groups rw shared:4 - cgroup2 cgroup2 rw)"},
      {"my groups/pods/cpu.max", "800000 100000"},
      {"my groups/pods/memory.max", "1000"},
      {"my groups/pods/a:b/cpu.max", "125000 50000"},
      {"my groups/pods/a:b/memory.max", "2000"},
      {"my groups/pods/a:b/job/cpu.max", "max 100000"},
      {"my groups/pods/a:b/job/memory.max", "max"},
      {"my groups/pods/other/memory.max", "1"},
  });
  EXPECT_EQ(limits.cores, 2.5);
  EXPECT_EQ(limits.memory_bytes, 1000);
}

TEST(ControlGroupTest, Version1MayMountOnlyTheContainersGroup) {
  const ControlGroupLimits limits = LimitsIn({
      {"proc/self/cgroup", "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1/job\n0::/"},
      {"proc/self/mountinfo",
       "37 36 0:33 /docker/1 /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
       "40 36 0:36 /docker/1 /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"},
      {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1"},
      {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"},
      {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "50000"},
      {"sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000"},
      {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712"},
      {"sys/fs/cgroup/memory/memory.stat", "cache 7\nhierarchical_memory_limit 3000"},
  });
  EXPECT_EQ(limits.cores, 0.5);
  EXPECT_EQ(limits.memory_bytes, 3000);
}

TEST(ControlGroupTest, WhatIsMissingOrMalformedIsNoLimit) {
  const ControlGroupLimits limits = LimitsIn({{"proc/self/cgroup", "?\n0::/../../x"},
                                              {"proc/self/mountinfo", "- cgroup2 a b\n1 2"},
                                              {"sys/fs/cgroup/cpu.max", "100 0"},
                                              {"sys/fs/cgroup/memory.max", ""}});
  EXPECT_FALSE(limits.cores || limits.memory_bytes);
  EXPECT_EQ(LimitsIn({{"sys/fs/cgroup/memory.max", "5"}}).memory_bytes, 5);
}

}  // namespace
}  // namespace grapnel
