#include "server/models/version_manager.h"

#include <algorithm>
#include <chrono>

#include "base/clock.h"
#include "base/interrupt.h"
#include "formats/files.h"
#include "formats/model_files.h"
#include "runtime/run_kernel.h"
#include "server/memory.h"
#include "server/models/truncation_guard.h"
#include "session/remote/protocol.h"

namespace grapnel {
namespace {

using proto::ModelVersionStatus;

constexpr double kTidyingSeconds = 0.25;
constexpr double kSettlingSeconds = 0.5;
constexpr int64_t kRetryNanos = 60'000'000'000;
constexpr size_t kMaxReports = 100;
constexpr size_t kMaxErrorBytes = 4096;

// Memory and time may be short for other reasons than the version's files.
bool MayPass(const Status& error) {
  return absl::IsResourceExhausted(error) || absl::IsDeadlineExceeded(error);
}

}  // namespace

StatusOr<std::unique_ptr<VersionManager>> VersionManager::Start(VersionPolicy policy, Loader load,
                                                                ServingLog log) {
  GN_REQUIRE(!policy.name.empty(), "the model's `name` is empty");
  std::unique_ptr<VersionManager> manager(
      new VersionManager(std::move(policy), std::move(load), std::move(log)));
  GN_RETURN_IF_ERROR(manager->LoadFirstVersion());
  manager->watcher_ = std::thread(&VersionManager::Watch, manager.get());
  return manager;
}

VersionManager::~VersionManager() { StopPolling(); }

void VersionManager::StopPolling() {
  std::unique_lock lock(mutex_);
  stopping_.Cancel();
  stopped_.notify_all();
  std::thread watcher = std::move(watcher_);
  lock.unlock();
  if (watcher.joinable()) watcher.join();
}

Status VersionManager::LoadFirstVersion() {
  const std::string& path = policy_.path;
  has_versions_ = !IsOneModel(path);
  if (!has_versions_) {
    const std::string folder = IsSavedModelFile(path) && PathExists(path) ? FolderOf(path) : path;
    return LoadAndSwap(VersionOfOneModel(folder), folder, StampOf(folder));
  }
  GN_ASSIGN_OR_RETURN(const VersionFolders folders, ListVersions(path));
  if (folders.empty()) {
    return NotFound(path, ": holds neither a SavedModel nor a folder whose name is a version, ",
                    "such as ", JoinPath(path, "1"));
  }
  Status first_error;
  for (const auto& [number, folder] : folders) {
    const Status status = LoadAndSwap(number, folder, StampOf(folder));
    if (status.ok()) return status;
    first_error.Update(status);
    if (folders.size() > 1) log_(Str("version ", number, " does not load: ", status.message()));
  }
  return first_error;
}

Status VersionManager::LoadAndSwap(int64_t number, const std::string& folder,
                                   const FolderStamp& stamp) {
  const bool is_in_service = serving_ && serving_->version() == number;
  if (!is_in_service) SetReport(number, ModelVersionStatus::LOADING);
  const int64_t start = NowNanos();
  std::shared_ptr<const ServedVersion> loaded;
  Status status = CatchOutOfMemory([&]() -> Status {
    const TruncationGuard guard;
    const Cancellation deadline(policy_.load_seconds, &stopping_);
    const InterruptScope interrupt(&deadline);
    GN_ASSIGN_OR_RETURN(loaded, load_({folder, number, serving_.get()}));
    return OkStatus();
  });
  if (StampOf(folder) != stamp)
    status = Aborted(folder, ": its files changed while it was loading");
  if (!status.ok()) {
    loaded.reset();
    ReturnFreedMemory();
    candidates_[number] = {stamp, stamp, MayPass(status) ? NowNanos() + kRetryNanos : 0};
    if (!is_in_service) SetReport(number, ModelVersionStatus::END, status);
    return status;
  }
  {
    const std::lock_guard lock(mutex_);
    if (serving_) reports_[serving_->version()] = {ModelVersionStatus::UNLOADING};
    reports_[number] = {ModelVersionStatus::AVAILABLE};
    serving_.swap(loaded);
  }
  if (loaded) retired_.push_back(std::move(loaded));
  serving_stamp_ = stamp;
  serving_was_removed_ = false;
  candidates_.erase(number);
  ReturnFreedMemory();
  log_(Str("version ", number, " is serving, from ", folder, "; it took ",
           (NowNanos() - start) / 1'000'000, " ms to load"));
  return OkStatus();
}

bool VersionManager::Poll() {
  const std::lock_guard polling(polling_);
  if (!has_versions_) return false;
  const int64_t serving = serving_->version();
  const StatusOr<VersionFolders> folders = ListVersions(policy_.path);
  if (std::exchange(listing_error_, folders.status()) != folders.status() && !folders.ok())
    log_(Str("version ", serving, " stays: ", folders.status().message()));
  if (!folders.ok()) return false;
  serving_was_removed_ |= !folders->contains(serving);
  std::erase_if(candidates_, [&](const auto& entry) { return !folders->contains(entry.first); });

  bool is_settling = false;
  for (const auto& [number, folder] : *folders) {
    const FolderStamp stamp = StampOf(folder);
    const bool is_serving = number == serving && !serving_was_removed_;
    if (is_serving && !OnlyAssetsGrew(serving_stamp_, stamp)) break;
    const auto [entry, is_new] = candidates_.try_emplace(number);
    Candidate& candidate = entry->second;
    if (std::exchange(candidate.seen, stamp) != stamp || is_new) {
      is_settling = true;
    } else if (candidate.tried != stamp ||
               (candidate.retry_nanos != 0 && NowNanos() > candidate.retry_nanos)) {
      const Status status = LoadAndSwap(number, folder, stamp);
      if (status.ok() || !stopping_.Check().ok()) break;
      log_(Str("version ", number, " does not load, so version ", serving,
               " stays: ", status.message()));
    }
    if (is_serving) break;
  }
  return is_settling;
}

void VersionManager::SetReport(int64_t number, State state, Status error) {
  const std::lock_guard lock(mutex_);
  reports_[number] = {state, std::move(error)};
  if (reports_.size() <= kMaxReports) return;
  const auto lowest_ended = std::find_if(reports_.rbegin(), reports_.rend(), [](const auto& entry) {
    return entry.second.state == ModelVersionStatus::END;
  });
  if (lowest_ended != reports_.rend()) reports_.erase(lowest_ended->first);
}

// So that no request pays for it.
void VersionManager::FreeRetired() {
  const std::lock_guard polling(polling_);
  for (std::shared_ptr<const ServedVersion>& version : retired_) {
    if (version.use_count() > 1) continue;
    const int64_t number = version->version();
    version.reset();
    ReturnFreedMemory();
    const std::lock_guard lock(mutex_);
    const auto report = reports_.find(number);
    if (report != reports_.end() && report->second.state == ModelVersionStatus::UNLOADING)
      report->second.state = ModelVersionStatus::END;
  }
  std::erase(retired_, nullptr);
}

void VersionManager::Watch() {
  const bool polls = has_versions_ && policy_.poll_seconds > 0;
  const double tick = polls ? std::min(policy_.poll_seconds, kTidyingSeconds) : kTidyingSeconds;
  int64_t last_poll = NowNanos();
  bool is_settling = false;
  bool may_hold_freed_memory = false;
  while (true) {
    std::unique_lock lock(mutex_);
    if (stopped_.wait_for(lock, std::chrono::duration<double>(tick),
                          [&] { return !stopping_.Check().ok(); })) {
      return;
    }
    lock.unlock();
    FreeRetired();
    if (polls &&
        SecondsSince(last_poll) >= (is_settling ? std::min(policy_.poll_seconds, kSettlingSeconds)
                                                : policy_.poll_seconds)) {
      is_settling = Poll();
      last_poll = NowNanos();
    }
    // While requests keep coming, what they free is soon needed again.
    const bool is_busy = was_used_.exchange(false);
    if (std::exchange(may_hold_freed_memory, is_busy) && !is_busy) ReturnFreedMemory();
  }
}

Status VersionManager::CheckName(const proto::ModelSpec& spec) const {
  GN_REQUIRE(!spec.name().empty(), "the request names no model; this server has '", name(), "'");
  if (spec.name() != name())
    return NotFound("there is no model '", spec.name(), "'; this server has '", name(), "'");
  GN_REQUIRE(spec.version_choice_case() != proto::ModelSpec::kVersionLabel,
             "no version has the label '", spec.version_label(), "'; this server has no labels");
  return OkStatus();
}

StatusOr<std::shared_ptr<const ServedVersion>> VersionManager::Find(
    const proto::ModelSpec& spec) const {
  GN_RETURN_IF_ERROR(CheckName(spec));
  was_used_.store(true, std::memory_order_relaxed);
  const std::lock_guard lock(mutex_);
  if (!spec.has_version() || spec.version().value() == serving_->version()) return serving_;
  return NotFound("version ", spec.version().value(), " of '", name(), "' is not serving; version ",
                  serving_->version(), " is");
}

StatusOr<proto::GetModelStatusResponse> VersionManager::Statuses(
    const proto::ModelSpec& spec) const {
  GN_RETURN_IF_ERROR(CheckName(spec));
  proto::GetModelStatusResponse response;
  const std::lock_guard lock(mutex_);
  for (const auto& [number, report] : reports_) {
    if (spec.has_version() && spec.version().value() != number) continue;
    ModelVersionStatus& status = *response.add_model_version_status();
    status.set_version(number);
    status.set_state(report.state);
    status.mutable_status()->set_error_code(static_cast<int>(report.error.code()));
    status.mutable_status()->set_error_message(ErrorText(report.error, kMaxErrorBytes));
  }
  if (response.model_version_status().empty())
    return NotFound("'", name(), "' has had no version ", spec.version().value());
  return response;
}

}  // namespace grapnel
