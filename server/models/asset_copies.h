// Keeps the assets that a model reads in its steps, as they were when it was loaded.
#pragma once

#include <vector>

#include "formats/model.h"

namespace grapnel {

// Files in memory, so that a version's folder may change or go while the version serves.
class AssetCopies {
 public:
  AssetCopies() = default;
  AssetCopies(const AssetCopies&) = delete;
  AssetCopies& operator=(const AssetCopies&) = delete;
  ~AssetCopies();

  // Points `model` at copies of its assets, unless it reads files only while it loads. Folders are
  // not copied.
  Status Adopt(Model& model);

 private:
  std::vector<int> descriptors_;
};

}  // namespace grapnel
