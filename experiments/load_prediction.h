// Predicts a load test from the times of single steps, by simulating `serve`'s queue.
#pragma once

#include <functional>
#include <vector>

#include "experiments/load.h"

namespace grapnel {

// In microseconds, of a step that runs alone.
struct LoneStepTime {
  double micros = 0;             // On the server's threads.
  double one_thread_micros = 0;  // These two are for a CPU.
  double memory_micros = 0;      // That it keeps the whole machine's memory busy for.
};

struct QueueModel {
  static constexpr int kAlone = -1;
  struct Request {
    int form = kAlone;  // Those of one form can be joined.
    int64_t rows = 1;
  };

  std::vector<Request> requests{1};  // Clients take turns through them.
  // Of a step with so many rows, which are like those of that request. A prediction asks once.
  std::function<StatusOr<LoneStepTime>(int request, int64_t rows)> step_time;
  int cores = 0;                  // 0 for an accelerator, which runs one step after another.
  int threads = 1;                // For each op.
  double boost = 1;               // The clock with one core busy, over that with all.
  std::vector<double> slowdowns;  // Of the machine, in one spell after another; see its profile.
  int concurrency = 1;
  int64_t max_batch_rows = 0;  // 0 without batching.
  double batch_timeout_micros = 0;
  int64_t max_enqueued_batches = 0;
};

struct PredictedLoad {
  LoadResult result;
  double requests_per_step = 1;
};

// The steady state, over a fixed number of requests. Of the plan it takes the load, the bound on
// requests in flight and the seed.
StatusOr<PredictedLoad> PredictLoad(const QueueModel& model, const LoadPlan& plan);

}  // namespace grapnel
