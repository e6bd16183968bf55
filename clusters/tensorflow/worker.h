// A Python process that has imported TensorFlow, and runs worker.py.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/cancellation.h"
#include "clusters/tensorflow/child_process.h"
#include "clusters/tensorflow/message.h"

namespace grapnel {

// What TensorFlow fixes for a whole process.
struct WorkerSettings {
  bool operator==(const WorkerSettings&) const = default;

  std::string python;  // Empty is python3.
  bool onednn = true;
  bool clusters_for_xla = false;
  std::string config;  // A serialized ConfigProto.
  std::vector<std::string> op_libraries;
};

// For work of TensorFlow's own that a short timeout for steps should not cut off: its import, and
// the loading of a model. 0 stays no limit.
double WithTimeToLoad(double timeout_seconds);

// Thread-safe: calls take turns.
class TensorFlowWorker {
 public:
  // A Python that is missing, or lacks TensorFlow, is NotFound or FailedPrecondition.
  static StatusOr<std::shared_ptr<TensorFlowWorker>> Start(WorkerSettings settings,
                                                           double timeout_seconds);

  // TensorFlow's errors keep their codes. A timeout, an interrupt, a crash, and growth past
  // `MemoryLimit()` end the process, with all that it holds. With `shows_output`, what it prints
  // meanwhile goes to standard error, escaped.
  StatusOr<WorkerMessage> Call(const WorkerMessage& request, double timeout_seconds,
                               bool shows_output = false);
  // For a request whose reply brings a socket: a lane, on which the process answers beside calls.
  StatusOr<Descriptor> CallForSocket(const WorkerMessage& request, double timeout_seconds);
  // Waits for these `poll` events on a lane, and meanwhile watches the process as Call does. A
  // cancellation leaves it running.
  Status AwaitLane(int socket, int events, const Cancellation& cancellation);
  // The error for a lane that the process has closed, which it does only by ending.
  Status ExplainClosedLane();

  bool is_alive() const { return !has_ended_ && process_->is_ours(); }
  const WorkerSettings& settings() const { return settings_; }
  const std::string& version() const { return version_; }  // TensorFlow's.

 private:
  TensorFlowWorker(WorkerSettings settings, std::unique_ptr<ChildProcess> process)
      : settings_(std::move(settings)), process_(std::move(process)) {}

  Status Greet(double timeout_seconds);
  // Call, in the caller's turn.
  StatusOr<WorkerMessage> Exchange(const WorkerMessage& request, const Cancellation& cancellation);
  Status EndUnlessOk(Status status);
  StatusOr<WorkerMessage> Receive(const Cancellation& cancellation);
  Status Write(absl::string_view bytes, const Cancellation& cancellation);
  Status Read(void* into, size_t size, const Cancellation& cancellation);
  // Waits briefly for these `poll` events on the channel.
  Status Await(int events, const Cancellation& cancellation);
  Status CheckMemory() const;
  int64_t ResidentBytes() const;
  void ReadOutput();
  void TakeLine();
  // Says how the process ended by itself.
  Status Ended();

  const WorkerSettings settings_;
  const std::unique_ptr<ChildProcess> process_;
  std::string version_;
  int64_t python_id_ = 0;  // A wrapper script may stand between.
  int64_t bytes_at_start_ = 0;
  std::atomic<bool> has_ended_ = false;

  std::mutex turn_;
  bool shows_output_ = false;
  Descriptor received_socket_;
  std::string open_line_;
  std::string last_line_;
};

// A start takes seconds, so clusters with the same settings share one process. It lasts while they
// or the pool do. Thread-safe.
class TensorFlowWorkers {
 public:
  StatusOr<std::shared_ptr<TensorFlowWorker>> Get(const WorkerSettings& settings,
                                                  double timeout_seconds);

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<TensorFlowWorker>> workers_;  // The last used comes last.
};

}  // namespace grapnel
