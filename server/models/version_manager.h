// Keeps the highest version of a model that loads in service, as versions come and go on disk.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "server/models/loaded_version.h"
#include "server/models/version_folders.h"
#include "server/models/version_policy.h"

namespace grapnel {

class VersionManager final : public ServedModel {
 public:
  // Its thread's interrupt fires at the policy's limit, and when polling stops.
  using Loader =
      std::function<StatusOr<std::shared_ptr<const ServedVersion>>(const VersionToLoad&)>;

  // Returns once a version serves. Where none loads, the error is the highest one's.
  static StatusOr<std::unique_ptr<VersionManager>> Start(VersionPolicy policy, Loader load,
                                                         ServingLog log);
  ~VersionManager() override;

  const std::string& name() const override { return policy_.name; }
  StatusOr<std::shared_ptr<const ServedVersion>> Find(const proto::ModelSpec& spec) const override;
  StatusOr<proto::GetModelStatusResponse> Statuses(const proto::ModelSpec& spec) const override;

  // One look at the folder, which is what happens every `poll_seconds`. A version is loaded at the
  // second look that finds its files the same. Gives whether one is waiting for that.
  bool Poll();
  // Ends the polling, and a load that is under way. The version in service stays.
  void StopPolling();

 private:
  using State = proto::ModelVersionStatus::State;

  struct Candidate {
    FolderStamp seen;                  // At the last look.
    std::optional<FolderStamp> tried;  // When its load failed.
    int64_t retry_nanos = 0;           // Unless 0, when it is tried again all the same.
  };
  struct Report {
    State state;
    Status error;
  };

  VersionManager(VersionPolicy policy, Loader load, ServingLog log)
      : policy_(std::move(policy)), load_(std::move(load)), log_(std::move(log)) {}

  Status LoadFirstVersion();
  Status LoadAndSwap(int64_t number, const std::string& folder, const FolderStamp& stamp);
  void SetReport(int64_t number, State state, Status error = OkStatus());
  // Frees the replaced versions that no request holds.
  void FreeRetired();
  void Watch();
  Status CheckName(const proto::ModelSpec& spec) const;

  const VersionPolicy policy_;
  const Loader load_;
  const ServingLog log_;
  Cancellation stopping_;
  std::thread watcher_;
  mutable std::atomic<bool> was_used_ = false;

  std::mutex polling_;  // Guards the next group.
  bool has_versions_ = false;
  std::map<int64_t, Candidate> candidates_;
  FolderStamp serving_stamp_;
  bool serving_was_removed_ = false;
  Status listing_error_;
  std::vector<std::shared_ptr<const ServedVersion>> retired_;

  mutable std::mutex mutex_;
  std::condition_variable stopped_;
  std::shared_ptr<const ServedVersion> serving_;  // Written under both mutexes.
  std::map<int64_t, Report, std::greater<>> reports_;
};

}  // namespace grapnel
