// The ways to serve a model that a search tries, and the best one as servers take it.
#pragma once

#include <vector>

#include "experiments/load_search.h"
#include "workflows/load.h"

namespace grapnel::workflows {

struct SettingsSpace {
  ServingSettings given;  // What is set here stays.
  int cores = 1;
  bool is_tensorflow = false;
  bool can_batch = false;
  int64_t rows = 1;  // Of a usual request.
};

struct Candidates {
  std::vector<ServingSettings> settings;
  std::vector<LoadCandidate> of_search;  // The same ones.
};

// The defaults come first, and those that can share a cluster come together.
Candidates CandidatesOf(const SettingsSpace& space);

// `settings` have their defaults filled in. `file` is to hold their batching parameters.
// TensorFlow Serving gets no batching for requests that it would have to pad.
ServerSettings ServerSettingsOf(const ServingSettings& settings, const std::string& file,
                                bool needs_padding);
// The batching parameters, after comments with the flags and with `measured`, which is one line.
std::string SettingsFileOf(const ServerSettings& settings, const std::string& measured);

}  // namespace grapnel::workflows
