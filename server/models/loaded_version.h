// A SavedModel, loaded into one session and warmed up.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/models/served_model.h"
#include "session/settings.h"

namespace grapnel {

class RequestQueue;

// Takes one sentence, which may quote a model's text as it is. Thread-safe.
using ServingLog = std::function<void(const std::string&)>;

struct VersionOptions {
  std::vector<std::string> tags;  // As in LoadOptions.
  // Its timeout is a request's, the wait in the queue included. Devices that are absent are
  // ignored.
  SessionSettings session = {.timeout_seconds = 120};
  // Bounds what a request's examples and their classes may grow to.
  int64_t max_message_bytes = int64_t{256} << 20;
};

struct VersionToLoad {
  std::string folder;
  int64_t number;
  const ServedVersion* replaced;  // The one in service, or null.
};

// It stops at this thread's interrupt. An error says why the version must not serve. The version
// must not outlive `queue`.
StatusOr<std::shared_ptr<const ServedVersion>> LoadVersion(const VersionToLoad& source,
                                                           const VersionOptions& options,
                                                           RequestQueue& queue,
                                                           const ServingLog& log);

// A model's default signature for "", and else `name`.
const std::string& SignatureOrDefault(const std::string& name);

}  // namespace grapnel
