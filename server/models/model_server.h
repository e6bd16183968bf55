// Serves a SavedModel to TensorFlow Serving's clients, over gRPC and REST.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/limits.h"
#include "server/models/loaded_version.h"
#include "server/models/version_policy.h"
#include "session/serving/request_queue.h"
#include "session/tls.h"

namespace grapnel {

struct ModelServerOptions {
  VersionPolicy model;
  VersionOptions version;  // Its `max_message_bytes` bounds every request and answer.
  QueueOptions queue;

  // "HOST:PORT". Port 0 picks a free one.
  std::string listen = "127.0.0.1:8500";
  std::optional<std::string> rest;
  // For both ports. With `authority` set, clients must show a certificate that it signed.
  TlsFiles tls;
  // On each port.
  int max_connections = ServerLimits().max_connections;
  std::optional<int> max_calls;  // By default, a few hundred more than may wait in the queue.
  double drain_seconds = ServerLimits().drain_seconds;

  ServingLog log;  // May be empty.
};

// Thread-safe. While a version loads, it handles SIGBUS; see truncation_guard.h.
class ModelServer {
 public:
  // Returns once a version is warm and the ports are open.
  static StatusOr<std::unique_ptr<ModelServer>> Start(ModelServerOptions options);
  ~ModelServer();  // Stops, without waiting for requests to finish.

  // "grpc://HOST:PORT", with the port that was bound.
  const std::string& target() const;
  // "http://HOST:PORT" or "https://HOST:PORT"; empty without REST.
  const std::string& rest_url() const;
  const ServedModel& model() const;

  // Takes no new requests, gives the others `drain_seconds`, and then cancels them.
  void Stop();

 private:
  struct Parts;

  explicit ModelServer(std::unique_ptr<Parts> parts);

  const std::unique_ptr<Parts> parts_;
};

}  // namespace grapnel
