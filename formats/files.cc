#include "formats/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "base/buffer.h"
#include "formats/staging.h"

namespace grapnel {
namespace {

namespace fs = std::filesystem;

// Pipes have no size to check beforehand, and some never end.
constexpr int64_t kMaxStreamedBytes = int64_t{1} << 31;

Status ReadStream(int fd, const std::string& path, std::string& out) {
  char chunk[1 << 16];
  while (const ssize_t count = read(fd, chunk, sizeof chunk)) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return FileError(LastError(), "read", path);
    out.append(chunk, count);
    GN_REQUIRE(out.size() < std::min(kMaxStreamedBytes, MemoryLimit() / 4), path,
               ": too much data for a pipe; use a file");
  }
  return OkStatus();
}

// Without a trailing separator or dot, so that the last part is a name.
fs::path Normalized(const std::string& path) {
  const fs::path normal = fs::path(path).lexically_normal();
  return normal.has_filename() || !normal.has_relative_path() ? normal : normal.parent_path();
}

Status WriteTo(const std::string& file, int flags, const std::string& shown,
               const std::function<Status(int fd)>& write) {
  const int fd = open(file.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
  if (fd < 0) return FileError(LastError(), "write", shown);
  absl::Cleanup close_file = [fd] { close(fd); };
  GN_RETURN_IF_ERROR(WithContext(write(fd), shown));
  std::move(close_file).Cancel();
  return close(fd) == 0 ? OkStatus() : FileError(LastError(), "write", shown);
}

}  // namespace

Status FileError(const std::error_code& error, absl::string_view action, const std::string& path) {
  if (!error) return OkStatus();
  ErrorMaker make = InvalidArgument;
  if (error.value() == ENOENT) make = NotFound;
  if (error.value() == EACCES) make = PermissionDenied;
  if (error.value() == ENOSPC || error.value() == ENOMEM) {
    make = ResourceExhausted;
  }
  return make(path, ": cannot ", action, ": ", error.message());
}

std::error_code LastError() { return {errno, std::generic_category()}; }

StatusOr<MappedFile> MappedFile::Open(const std::string& path) { return Open(path, true); }

StatusOr<MappedFile> MappedFile::OpenRegular(const std::string& path) { return Open(path, false); }

StatusOr<MappedFile> MappedFile::Open(const std::string& path, bool takes_pipe) {
  // Merely opening a device can block, or have an effect.
  std::error_code ignored;
  GN_REQUIRE(!IsPipeOrDevice(path) || (takes_pipe && fs::is_fifo(path, ignored)), path,
             fs::is_fifo(path, ignored) ? ": is a pipe" : ": is a device", ", not a file");
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | (takes_pipe ? 0 : O_NONBLOCK));
  if (fd < 0) return FileError(LastError(), "read", path);
  const absl::Cleanup close_file = [fd] { close(fd); };
  struct stat info;
  if (fstat(fd, &info) != 0) return FileError(LastError(), "read", path);
  MappedFile file;
  if (!S_ISREG(info.st_mode) || info.st_size == 0) {
    GN_RETURN_IF_ERROR(ReadStream(fd, path, file.streamed_));
    return file;
  }
  const void* address = mmap(nullptr, info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (address == MAP_FAILED) return FileError(LastError(), "read", path);
  file.mapping_ = {static_cast<const char*>(address), static_cast<size_t>(info.st_size)};
  return file;
}

MappedFile::MappedFile(MappedFile&& other) noexcept
    : mapping_(std::exchange(other.mapping_, {})), streamed_(std::move(other.streamed_)) {}

MappedFile::~MappedFile() {
  if (!mapping_.empty()) munmap(const_cast<char*>(mapping_.data()), mapping_.size());
}

void MappedFile::Evict(absl::string_view part) const {
  if (part.empty() || part.begin() < mapping_.begin() || part.end() > mapping_.end()) return;
  const size_t into_page = (part.data() - mapping_.data()) % getpagesize();
  madvise(const_cast<char*>(part.data()) - into_page, part.size() + into_page, MADV_DONTNEED);
}

StatusOr<std::string> ReadFile(const std::string& path) {
  GN_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  if (file.bytes().size() > MemoryLimit()) {
    return WithContext(OutOfMemory(file.bytes().size()), path);
  }
  return std::string(file.bytes());
}

Status WriteBytes(int fd, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return ResourceExhausted("cannot write: ", LastError().message());
    bytes.remove_prefix(count);
  }
  return OkStatus();
}

Status WriteFileAtomically(const std::string& path, absl::string_view contents) {
  return WriteFileAtomically(path, [contents](int fd) { return WriteBytes(fd, contents); });
}

Status WriteFileAtomically(const std::string& path, const std::function<Status(int fd)>& write) {
  GN_REQUIRE(!path.empty(), "cannot write to an empty path");
  // A pipe or /dev/null is written to, never replaced.
  if (IsPipeOrDevice(path)) return WriteTo(path, 0, path, write);
  const std::string target = ResolvedPath(path);
  GN_REQUIRE(!IsFolder(target), path, ": is a folder, not a file");
  Staging staging(FolderOf(target));
  GN_RETURN_IF_ERROR(staging.MakeParents());
  GN_RETURN_IF_ERROR(WriteTo(staging.path(), O_CREAT | O_EXCL, path, [&](int fd) {
    GN_RETURN_IF_ERROR(KeepPermissions(target, staging.path()));
    return write(fd);
  }));
  GN_RETURN_IF_ERROR(CheckWritingGoesOn());
  std::error_code error;
  fs::rename(staging.path(), target, error);
  return FileError(error, "write", path);
}

bool PathExists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

bool IsFolder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool IsPipeOrDevice(const std::string& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

Status MakeFolders(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return FileError(error, "make the folder", path);
}

StatusOr<std::vector<std::string>> ListFolder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator at(path, error), end; !error && at != end; at.increment(error)) {
    names.push_back(at->path().filename());
  }
  GN_RETURN_IF_ERROR(FileError(error, "list", path));
  std::sort(names.begin(), names.end());
  return names;
}

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

std::string JoinPath(absl::string_view folder, absl::string_view name) {
  return Str(folder, folder.empty() || folder.back() == '/' ? "" : "/", name);
}

std::string AbsolutePath(const std::string& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  return error ? path : absolute.string();
}

std::string ResolvedPath(const std::string& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(AbsolutePath(path), error);
  return error ? path : Normalized(resolved).string();
}

std::string FolderOf(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  return folder.empty() ? "." : folder.string();
}

std::string FileNameOf(const std::string& path) { return Normalized(path).filename(); }

}  // namespace grapnel
