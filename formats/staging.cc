#include "formats/staging.h"

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <random>

#include "base/interrupt.h"
#include "formats/files.h"

namespace grapnel {
namespace {

namespace fs = std::filesystem;

std::atomic<int> staging_count = 0;
std::atomic<int> deferred_signal = 0;

void EndIfSignalled() {
  const int number = deferred_signal;
  if (number == 0) return;
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void OnSignal(int number) {
  deferred_signal = number;
  if (staging_count == 0) EndIfSignalled();
}

// A folder that was given a read-only one's mode cannot be emptied as it is.
void RemoveTree(const std::string& path) {
  std::error_code error;
  const auto unlock = [](const fs::path& folder) {
    std::error_code ignored;
    if (!fs::is_directory(fs::symlink_status(folder, ignored))) return;
    fs::permissions(folder, fs::perms::owner_all, fs::perm_options::add, ignored);
  };
  unlock(path);
  for (fs::recursive_directory_iterator at(path, error), end; !error && at != end;
       at.increment(error)) {
    unlock(at->path());
  }
  fs::remove_all(path, error);
}

}  // namespace

// The process id alone would repeat, between containers that share a folder.
Staging::Staging(const std::string& folder)
    : path_(JoinPath(folder, Str(".grapnel-", getpid(), "-", std::random_device()(), ".tmp"))) {
  // The handler may have found no Staging a moment ago, on another thread.
  if (staging_count++ == 0) EndIfSignalled();
}

Staging::~Staging() {
  RemoveTree(path_);
  for (const std::string& folder : made_folders_) rmdir(folder.c_str());
  if (--staging_count == 0) EndIfSignalled();
}

Status Staging::MakeParents() {
  for (std::string folder = FolderOf(path_); !PathExists(folder) && folder != FolderOf(folder);
       folder = FolderOf(folder)) {
    made_folders_.push_back(folder);
  }
  return MakeFolders(FolderOf(path_));
}

void CleanUpStagingOnSignals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXFSZ}) {
    struct sigaction action = {};
    // One that is ignored, as under nohup, stays so.
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = OnSignal;
    action.sa_flags = SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

Status CheckWritingGoesOn() {
  return deferred_signal == 0 ? CheckInterrupt() : Cancelled("stopped by a signal");
}

Status KeepPermissions(const std::string& old, const std::string& fresh) {
  struct stat info;
  if (stat(old.c_str(), &info) != 0) return OkStatus();
  const bool keeps_group = chown(fresh.c_str(), info.st_uid, info.st_gid) == 0 ||
                           chown(fresh.c_str(), static_cast<uid_t>(-1), info.st_gid) == 0;
  constexpr const char* kAccessList = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(old.c_str(), kAccessList, list.data(), list.size());
  if (size <= 0) {
    removexattr(fresh.c_str(), kAccessList);  // One that came from its folder.
  } else if (setxattr(fresh.c_str(), kAccessList, list.data(), size, 0) != 0) {
    return FileError(LastError(), "keep the access list", old);
  }
  mode_t mode = info.st_mode & (S_ISDIR(info.st_mode) ? ALLPERMS : ACCESSPERMS);
  // Another group gets no more than everyone had.
  if (!keeps_group) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  // Some file systems have one mode for all their files, and refuse to set even that.
  if (stat(fresh.c_str(), &info) == 0 && (info.st_mode & ALLPERMS) == mode) return OkStatus();
  return chmod(fresh.c_str(), mode) == 0 ? OkStatus()
                                         : FileError(LastError(), "keep the permissions", old);
}

}  // namespace grapnel
