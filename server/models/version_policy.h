#pragma once

#include <string>

namespace grapnel {

// Where a served model's versions are, and how they are picked up.
struct VersionPolicy {
  std::string name = "default";
  // A SavedModel, or a folder of them whose names are their versions.
  std::string path;
  double poll_seconds = 1;    // Between looks at the folder. 0 looks only at the start.
  double load_seconds = 600;  // For a version to load and warm up. 0 is no limit.
};

}  // namespace grapnel
