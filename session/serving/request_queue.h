// Where concurrent requests wait for the cores, and are joined into batches.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "grappler/item.h"
#include "grappler/step_function.h"
#include "session/serving/batching_options.h"

namespace grapnel {

struct QueueOptions {
  // Steps that run at once. 0 is the batching's threads, or else one for each core.
  int concurrency = 0;
  int max_waiting = 1024;  // Requests. One more is refused at once, as Unavailable.
  std::optional<BatchingOptions> batching;
};

struct QueuedStep {
  StepFunction run;  // It may outlive the queue.
  // Where batching is asked for, and this step's requests run alone all the same: why.
  std::string why_unbatched;
};

// Thread-safe. Requests start in the order of their arrival, on their callers' threads.
class RequestQueue {
 public:
  struct Counts {
    int running = 0;       // Steps.
    int waiting = 0;       // Requests.
    int64_t steps = 0;     // So far.
    int64_t requests = 0;  // That those steps answered.
  };

  explicit RequestQueue(QueueOptions options);

  // `step`, which runs `item`, behind this queue. Requests are joined only where the graph shows
  // that no row of an output depends on another row, which the item's feeds are the example for.
  QueuedStep Add(const GrapplerItem& item, StepFunction step);
  Counts counts() const;

 private:
  class State;

  std::shared_ptr<State> state_;
};

}  // namespace grapnel
