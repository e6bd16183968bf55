#include "workflows/load_settings.h"

#include <algorithm>

#include "workflows/display/format.h"

namespace grapnel::workflows {
namespace {

// In requests. Each is tried only where the one before met the budget.
constexpr int kBatches[] = {4, 16, 64};
// Enough that no search's clients are refused.
constexpr int64_t kEnqueuedBatches = 256;

struct Split {
  bool operator==(const Split&) const = default;

  int threads;
  int steps;  // At once.
};

// The default lets each step use every core that is free. The others divide the cores.
std::vector<Split> SplitsOf(const SettingsSpace& space) {
  const ServingSettings& given = space.given;
  const int cores = space.cores;
  int given_steps = space.is_tensorflow ? given.inter_op_threads : given.concurrency;
  if (!space.is_tensorflow && given_steps == 0 && given.batching)
    given_steps = given.batching->num_batch_threads;
  std::vector<Split> all = {{cores, cores}, {cores, 1}}, splits;
  for (const int steps : {2, 4}) {
    if (cores > steps) all.push_back({cores / steps, steps});
  }
  all.push_back({1, cores});
  for (Split split : all) {
    if (given.threads != 0) split.threads = given.threads;
    if (given_steps != 0) split.steps = given_steps;
    if (std::ranges::count(splits, split) == 0) splits.push_back(split);
  }
  return splits;
}

}  // namespace

Candidates CandidatesOf(const SettingsSpace& space) {
  Candidates candidates;
  const auto add = [&](const ServingSettings& settings, const LoadCandidate& of_search) {
    candidates.settings.push_back(settings);
    candidates.of_search.push_back(of_search);
  };
  const std::vector<Split> splits = SplitsOf(space);
  for (const Split& split : splits) {
    ServingSettings settings = space.given;
    settings.threads = split.threads;
    // Without batching, only its inter-op threads bound what TensorFlow Serving runs at once.
    (space.is_tensorflow ? settings.inter_op_threads : settings.concurrency) = split.steps;
    const int steps = std::max(split.steps, 1);
    add(settings, {.first_clients = steps});
    // Batching is tried at the extremes: one step on all of the cores, and one on each.
    const bool is_extreme = splits.size() == 1 || split.steps == 1 || &split == &splits.back();
    if (settings.batching || !space.can_batch || !is_extreme) continue;
    if (settings.concurrency == 0) settings.concurrency = steps;
    int smaller = 1;
    for (const int batch : kBatches) {
      settings.batching = {.max_batch_size = batch * space.rows,
                           .max_enqueued_batches = kEnqueuedBatches,
                           .num_batch_threads = settings.concurrency};
      add(settings, {.first_clients = steps * batch,
                     .least_clients = steps * std::exchange(smaller, batch) + 1,
                     .quicker = candidates.settings.size() - 1});
    }
  }
  return candidates;
}

ServerSettings ServerSettingsOf(const ServingSettings& settings, const std::string& file,
                                bool needs_padding) {
  const int steps = settings.concurrency > 0 ? settings.concurrency : settings.inter_op_threads;
  const int ops = settings.inter_op_threads != 0 ? settings.inter_op_threads : steps;
  ServerSettings server{
      .tensorflow_serving_flags = Str("--tensorflow_intra_op_parallelism=", settings.threads,
                                      " --tensorflow_inter_op_parallelism=", ops),
      .serve_flags =
          Str("--threads ", std::max(settings.threads, 1), " --concurrency ", std::max(steps, 1))};
  if (!settings.batching) return server;
  BatchingOptions batching = *settings.batching;
  batching.num_batch_threads = steps;
  server.batching_parameters = FormatBatchingParameters(batching);
  server.serve_flags += " --batching " + ShellWord(file);
  if (!needs_padding) {
    server.tensorflow_serving_flags +=
        " --enable_batching=true --batching_parameters_file=" + ShellWord(file);
  }
  return server;
}

std::string SettingsFileOf(const ServerSettings& settings, const std::string& measured) {
  return Lines("# ", measured, "\n# tensorflow_model_server ", settings.tensorflow_serving_flags,
               "\n# grapnel serve ", settings.serve_flags, "\n",
               settings.batching_parameters.empty()
                   ? "# These settings have no batching, so neither server is given this file.\n"
                   : "")
             .ToString() +
         settings.batching_parameters;
}

}  // namespace grapnel::workflows
