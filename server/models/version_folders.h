// A model's versions, as they lie on disk.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "base/status.h"

namespace grapnel {

// Paths by version, the highest first.
using VersionFolders = std::map<int64_t, std::string, std::greater<>>;

// The folders in `path` whose names are numbers.
StatusOr<VersionFolders> ListVersions(const std::string& path);
// Whether `path` is one model, by its folder or by a file, rather than a folder of versions.
bool IsOneModel(const std::string& path);
// The folder's name where that is a number, or else 1.
int64_t VersionOfOneModel(const std::string& folder);

// What changes when a file is written to or replaced.
struct FileStamp {
  bool operator==(const FileStamp&) const = default;

  uint64_t inode;
  int64_t bytes;
  int64_t changed_nanos;
};
// By path within the folder.
using FolderStamp = std::map<std::string, FileStamp>;
// Of the files that a SavedModel in `folder` is loaded from.
FolderStamp StampOf(const std::string& folder);

// Whether assets have come or grown, and nothing else has changed. A graph and a checkpoint show
// when they are cut off, but half of a vocabulary loads as well as all of it.
bool OnlyAssetsGrew(const FolderStamp& before, const FolderStamp& after);

}  // namespace grapnel
