// Latency and throughput under load.
#pragma once

#include <poll.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/cancellation.h"
#include "experiments/load_tally.h"

namespace grapnel {

// Sends the request of that index, and waits for its answer. For one thread at a time.
using RequestSender = std::function<Status(int64_t request, const Cancellation& cancellation)>;

// The same without blocking, so that clients can share a thread. Against a quick server on the
// same cores, switching between the clients' threads would be much of what is measured.
class PolledSender {
 public:
  virtual ~PolledSender() = default;

  // These two give the request's outcome once it has one. Begin drops a request that has not ended.
  virtual std::optional<Status> Begin(int64_t request) = 0;
  virtual std::optional<Status> Continue() = 0;
  // What to wait for before Continue.
  virtual pollfd awaited() const = 0;
};

// What is put under load: a cluster's shared step, or a server.
struct LoadTarget {
  // Gives one more client what it needs, such as a connection. Thread-safe.
  std::function<RequestSender()> connect;
  int64_t requests = 1;  // That the clients cycle through.
  // For errors. May be empty.
  std::function<std::string(int64_t request)> name;
  // Unless empty, a closed loop's clients come from here.
  std::function<std::unique_ptr<PolledSender>()> connect_polled;
};

struct LoadPlan {
  Load load;
  double seconds = 10;
  int64_t requests = 0;  // Unless 0, a closed loop sends so many, however long that takes.
  // Requests before the timed ones. By default those of a tenth of `seconds`, and at most 1 s.
  std::optional<int64_t> warmup;
  int max_in_flight = 256;     // Of an open loop. More wait for their turn, and that counts.
  double timeout_seconds = 0;  // For a request. 0 is none.
  uint64_t seed = 0;           // For the arrivals.
  std::function<void(const std::string& activity)> progress;  // May be empty.
};

// Latency runs from when a request was due. A closed loop ends with its last answer, and an open
// one soon after its last arrival, whatever its backlog. This thread's interrupt ends either at
// once, with the figures so far. It is an error where every request fails.
StatusOr<LoadResult> RunLoad(const LoadTarget& target, const LoadPlan& plan);

// Sends each request `rounds` times from one client, for at most about `plan.seconds`, so that a
// runtime has met every shape. Gives whether each was sent.
StatusOr<bool> WarmUp(const LoadTarget& target, const LoadPlan& plan, int rounds);

}  // namespace grapnel
