// Whole files. Every error names the path.
#pragma once

#include <functional>
#include <string>
#include <system_error>
#include <vector>

#include "base/status.h"

namespace grapnel {

// A file's bytes, read from disk only as they are touched.
class MappedFile {
 public:
  // For a path that the user gave, which may be a pipe.
  static StatusOr<MappedFile> Open(const std::string& path);
  // For one that was found in a model, where a pipe could block for ever.
  static StatusOr<MappedFile> OpenRegular(const std::string& path);
  MappedFile(MappedFile&& other) noexcept;
  ~MappedFile();

  absl::string_view bytes() const { return mapping_.empty() ? streamed_ : mapping_; }
  // Gives back the memory behind `part` of the bytes, which stay readable.
  void Evict(absl::string_view part) const;

 private:
  MappedFile() = default;
  static StatusOr<MappedFile> Open(const std::string& path, bool takes_pipe);

  absl::string_view mapping_;
  std::string streamed_;  // What a pipe held.
};

StatusOr<std::string> ReadFile(const std::string& path);

// These put the whole of the new file at `path`, with the permissions of the one that it replaces,
// or leave what was there. Missing folders are made.
Status WriteFileAtomically(const std::string& path, absl::string_view contents);
Status WriteFileAtomically(const std::string& path, const std::function<Status(int fd)>& write);
// Writes all of `bytes` to an open file.
Status WriteBytes(int fd, absl::string_view bytes);

bool PathExists(const std::string& path);
bool IsFolder(const std::string& path);
bool IsPipeOrDevice(const std::string& path);
Status MakeFolders(const std::string& path);
// The names in a folder, sorted.
StatusOr<std::vector<std::string>> ListFolder(const std::string& path);
// Whether both exist and are one file or folder, by whatever links.
bool IsSameFile(const std::string& a, const std::string& b);

std::string JoinPath(absl::string_view folder, absl::string_view name);
std::string AbsolutePath(const std::string& path);
// Absolute, and without the symbolic links in as much of it as exists.
std::string ResolvedPath(const std::string& path);
// "a/b.pb" gives "a" and "b.pb"; "b.pb" gives "." and "b.pb".
std::string FolderOf(const std::string& path);
std::string FileNameOf(const std::string& path);

// "PATH: cannot ACTION: CAUSE", or success without an error.
Status FileError(const std::error_code& error, absl::string_view action, const std::string& path);
std::error_code LastError();  // From errno.

}  // namespace grapnel
