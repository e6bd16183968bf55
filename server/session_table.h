// The sessions that clients have open, and what each holds.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/limits.h"
#include "server/listener.h"
#include "session/backend.h"

namespace grapnel {

// Things that a client names by number. Thread-safe.
template <typename T>
class Handles {
 public:
  static constexpr size_t kMaxOpen = 4096;

  explicit Handles(const char* kind) : kind_(kind) {}

  StatusOr<int64_t> Add(std::shared_ptr<T> item) {
    const std::lock_guard lock(mutex_);
    if (items_.size() >= kMaxOpen)
      return ResourceExhausted("the session has its limit of ", kMaxOpen, " ", kind_, "s");
    items_[next_] = std::move(item);
    return next_++;
  }
  StatusOr<std::shared_ptr<T>> Find(int64_t handle) const {
    const std::lock_guard lock(mutex_);
    const auto found = items_.find(handle);
    GN_REQUIRE(found != items_.end(), "the session has no ", kind_, " ", handle, " any more");
    return found->second;
  }
  void Remove(int64_t handle) {
    const std::lock_guard lock(mutex_);
    items_.erase(handle);
  }

 private:
  const char* const kind_;
  mutable std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<T>> items_;
  int64_t next_ = 0;
};

struct NamedStep {
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;  // The targets come last.
  proto::RunOptions options;
};

struct ClientSession {
  std::unique_ptr<SessionBackend> backend;
  std::mutex extending;
  int64_t graph_version = 0;
  Handles<const NamedStep> callables{"callable"};
  Handles<PartialRun> partial_runs{"partial run"};
};

// Thread-safe. A session that is removed is closed at once, and freed when its last call returns.
class SessionTable {
 public:
  explicit SessionTable(const ServerLimits& limits) : limits_(limits) {}

  // Gives a handle that cannot be guessed.
  StatusOr<std::string> Add(std::shared_ptr<ClientSession> session, Connection client);
  // Aborted where there is no such session.
  StatusOr<std::shared_ptr<ClientSession>> Use(const std::string& handle, Connection client);
  Status Remove(const std::string& handle);
  void RemoveAll();
  // Removes the sessions whose clients have gone, or have left them idle, for too long.
  void RemoveAbandoned();
  // Removes sessions without a connection, the longest unused first, while `is_short` says so.
  void RemoveDisconnectedWhile(absl::FunctionRef<bool()> is_short);
  // A client that hangs up with a call running has gone, where another may only be idle.
  void NoteBrokenCall(const std::string& handle);
  int size() const;

 private:
  struct Entry {
    // Whether it has no connection and no running call.
    bool RefreshAndCheckDisconnected();

    std::shared_ptr<ClientSession> session;
    std::vector<Connection> clients;
    int64_t used_nanos = 0;
    int64_t connected_nanos = 0;          // When it was last seen to have a client.
    std::optional<int64_t> broken_nanos;  // Where the last call was broken off.
  };

  std::optional<std::string> OldestDisconnected();
  template <typename Predicate>
  int RemoveIf(Predicate is_over);

  const ServerLimits limits_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace grapnel
