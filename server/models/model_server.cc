#include "server/models/model_server.h"

#include <mutex>

#include "base/interrupt.h"
#include "server/listener.h"
#include "server/models/prediction_service.h"
#include "server/models/version_manager.h"
#include "server/rest/rest_server.h"

namespace grapnel {
namespace {

// For the requests that run, and for those that do not queue.
constexpr int kCallsBesideQueue = 256;

ServerLimits LimitsOf(const ModelServerOptions& options) {
  return {.max_message_bytes = options.version.max_message_bytes,
          .max_connections = options.max_connections,
          .max_calls = options.max_calls.value_or(options.queue.max_waiting + kCallsBesideQueue),
          .drain_seconds = options.drain_seconds};
}

}  // namespace

struct ModelServer::Parts {
  explicit Parts(const ModelServerOptions& options)
      : limits(LimitsOf(options)), queue(options.queue) {}

  Status Start(ModelServerOptions options) {
    // What is quick to check comes before the model.
    GN_RETURN_IF_ERROR(CheckLimits(limits));
    GN_ASSIGN_OR_RETURN(const TlsPems tls, ReadServerTls(options.tls));
    GN_ASSIGN_OR_RETURN(const Address address, Address::Parse(options.listen));
    RestOptions rest_options{.limits = limits, .tls = options.tls};
    if (options.rest) {
      GN_ASSIGN_OR_RETURN(rest_options.address, Address::Parse(*options.rest));
    }
    GN_ASSIGN_OR_RETURN(listener, Listener::Bind(address));
    target = listener->address().ToTarget();

    if (!options.log) options.log = [](const std::string&) {};
    const auto load = [this, version = options.version,
                       log = options.log](const VersionToLoad& source) {
      return LoadVersion(source, version, queue, log);
    };
    GN_ASSIGN_OR_RETURN(versions, VersionManager::Start(options.model, load, options.log));
    metrics.emplace(*versions, [this] { return queue.counts(); });
    service.emplace(*versions, limits, *metrics);

    if (options.rest) {
      GN_ASSIGN_OR_RETURN(rest, RestServer::Start(rest_options, *versions, *metrics));
      rest_url = rest->url();
    }
    GN_ASSIGN_OR_RETURN(
        transport, Transport::Start(
                       limits, tls, [this](IncomingCall& call) { return service->Handle(call); },
                       [this](const std::string& method, const Status& why) {
                         service->NoteRefusal(method, why);
                       }));
    return listener->Start(limits.max_connections,
                           [this](int descriptor) { transport->Adopt(descriptor); });
  }

  void Stop(double drain_seconds) {
    const std::lock_guard lock(stopping);
    if (listener) listener->Stop();
    if (rest) rest->BeginDrain();
    if (drain_seconds > 0) {
      const Cancellation deadline(drain_seconds);
      if (transport) transport->Drain(deadline);
      if (rest) rest->Drain(deadline);
    }
    transport.reset();
    rest.reset();
    if (versions) versions->StopPolling();
  }

  const ServerLimits limits;
  RequestQueue queue;
  std::unique_ptr<VersionManager> versions;
  std::optional<ServingMetrics> metrics;
  std::optional<PredictionService> service;
  std::string target;
  std::string rest_url;

  std::mutex stopping;
  std::unique_ptr<RestServer> rest;
  std::unique_ptr<Transport> transport;
  std::unique_ptr<Listener> listener;
};

StatusOr<std::unique_ptr<ModelServer>> ModelServer::Start(ModelServerOptions options) {
  const InterruptScope outlives_this_call(nullptr);
  std::unique_ptr<ModelServer> server(new ModelServer(std::make_unique<Parts>(options)));
  GN_RETURN_IF_ERROR(server->parts_->Start(std::move(options)));
  return server;
}

ModelServer::ModelServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

ModelServer::~ModelServer() { parts_->Stop(/*drain_seconds=*/0); }

const std::string& ModelServer::target() const { return parts_->target; }
const std::string& ModelServer::rest_url() const { return parts_->rest_url; }
const ServedModel& ModelServer::model() const { return *parts_->versions; }

void ModelServer::Stop() { parts_->Stop(parts_->limits.drain_seconds); }

}  // namespace grapnel
