// What Linux's control groups, and so a container, allow this process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace grapnel {

// Each is the tightest over the process's group and those above it, in cgroup v1 and v2.
struct ControlGroupLimits {
  std::optional<double> cores;  // Processor time for each second that passes.
  std::optional<int64_t> memory_bytes;
};

// `root` is the folder that holds proc/ and sys/.
ControlGroupLimits ReadControlGroupLimits(const std::string& root = "");

}  // namespace grapnel
