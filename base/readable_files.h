// Which files a model may read: its own, and those that its user named.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/status.h"

namespace grapnel {

// A model names its paths itself, and may be anyone's. A path counts for where it leads, after `..`
// and symbolic links. By default nothing is readable.
class ReadableFiles {
 public:
  static ReadableFiles Everything();
  // The folder of a graph's file, such as saved_model.pb, without what is hidden there (.git,
  // .env). A folder that holds everyone's files, such as home or /tmp, is no model's own: there it
  // is only assets/, assets.extra/, variables/ and the checkpoint of the file's name.
  //
  // Where the graph's file is itself a link into another tree, as in Bazel's runfiles or a Hugging
  // Face cache, the folder that it leads to counts too.
  static ReadableFiles OfModel(const std::string& graph_file);

  // This path, so spelt, wherever it leads.
  void AllowFile(std::string path) { files_.insert(std::move(path)); }
  // The checkpoint's files, other than links that lead away from the folder of its index.
  void AllowCheckpoint(std::string prefix) { checkpoints_.insert(std::move(prefix)); }

  // The path to open in place of `path`. Where it is not readable, the same PermissionDenied
  // whether or not something is there. It may name a folder, a pipe or nothing.
  StatusOr<std::string> Resolve(const std::string& path) const;
  bool Contains(const std::string& path) const { return Resolve(path).ok(); }

  friend bool operator==(const ReadableFiles&, const ReadableFiles&) = default;

 private:
  struct Folder {
    bool Contains(const std::string& real_path) const;
    friend bool operator==(const Folder&, const Folder&) = default;

    std::string path;  // Absolute, without links, and ending in a slash.
    bool is_common;
    std::string checkpoint_name;
  };

  bool everything_ = false;
  std::vector<Folder> folders_;
  std::set<std::string> files_;
  std::set<std::string> checkpoints_;
};

// Where `path` leads. Unlike realpath, it goes on past what does not exist, a dangling link too,
// so that the answer does not tell what exists. Nothing for a loop of links.
std::optional<std::string> RealPathOf(const std::string& path);

// "a/b" for "a/b.index", "a/b.data-00000-of-00001" and "a/b-00000-of-00002"; else `path` itself.
std::string CheckpointPrefixOf(const std::string& path);

}  // namespace grapnel
