// TensorFlow Serving's REST API for one model, with health checks and metrics.
#pragma once

#include <memory>
#include <string>

#include "base/cancellation.h"
#include "server/limits.h"
#include "session/remote/address.h"
#include "session/tls.h"

namespace grapnel {

class ServedModel;
class ServingMetrics;

struct RestOptions {
  Address address{"127.0.0.1", 8501};  // Port 0 picks a free one.
  // Of these, `max_message_bytes`, `max_connections` and `max_calls` apply.
  ServerLimits limits;
  // With `authority` set, clients must show a certificate that it signed.
  TlsFiles tls;
  // A connection that sends no request for this long is closed. Load balancers want it to be longer
  // than their own, which is up to ten minutes.
  double keep_alive_seconds = 900;
  // How long a client may stall in the middle of a request or of its answer.
  double stall_seconds = 20;
};

// Thread-safe.
class RestServer {
 public:
  // Binds and serves at once; it is ready when `model` has a version. `model` and `metrics` must
  // outlive it.
  static StatusOr<std::unique_ptr<RestServer>> Start(const RestOptions& options,
                                                     const ServedModel& model,
                                                     ServingMetrics& metrics);
  // Frees the port, cancels the requests that still run, and waits for their threads.
  virtual ~RestServer() = default;

  // With the port that was bound.
  virtual const Address& address() const = 0;
  // "http://HOST:PORT", or "https://HOST:PORT".
  virtual std::string url() const = 0;

  // Returns at once. From now on the server is not ready, and refuses new requests to the model.
  virtual void BeginDrain() = 0;
  // The same, and waits until the requests that had begun are answered, or `deadline` fires.
  virtual void Drain(const Cancellation& deadline) = 0;
};

}  // namespace grapnel
