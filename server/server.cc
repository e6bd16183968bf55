#include "server/server.h"

#include <chrono>
#include <condition_variable>
#include <thread>

#include "base/interrupt.h"
#include "server/master.h"
#include "server/server_def.h"

namespace grapnel {
namespace {

constexpr std::chrono::milliseconds kTidyingPeriod(250);

}  // namespace

struct Server::Parts {
  Parts(proto::ServerDef server_def, const ServerLimits& server_limits, TlsPems pems,
        std::unique_ptr<Listener> bound, ServerDevices devices)
      : definition(std::move(server_def)),
        limits(server_limits),
        tls(std::move(pems)),
        listener(std::move(bound)),
        target(listener->address().ToTarget()),
        master(definition.default_session_config(), limits, std::move(devices)) {}

  bool AwaitStop(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex);
    return stopped.wait_for(lock, patience, [&] { return is_stopped; });
  }

  void Stop(double drain_seconds) {
    const std::lock_guard changing(starting_or_stopping);
    listener->Stop();
    if (transport && drain_seconds > 0) transport->Drain(Cancellation(drain_seconds));
    transport.reset();
    master.Clear();
    {
      const std::lock_guard lock(mutex);
      is_stopped = true;
      stopped.notify_all();
    }
    if (tidier.joinable()) tidier.join();
  }

  const proto::ServerDef definition;
  const ServerLimits limits;
  const TlsPems tls;
  const std::unique_ptr<Listener> listener;
  const std::string target;
  Master master;

  std::mutex starting_or_stopping;
  std::unique_ptr<Transport> transport;
  std::thread tidier;

  std::mutex mutex;
  std::condition_variable stopped;
  bool is_stopped = false;  // Written under both mutexes.
};

StatusOr<std::unique_ptr<Server>> Server::Create(proto::ServerDef definition,
                                                 const ServerOptions& options) {
  GN_RETURN_IF_ERROR(CheckLimits(options.limits));
  GN_ASSIGN_OR_RETURN(definition, ApplyOptions(std::move(definition), options));
  GN_ASSIGN_OR_RETURN(const Address address, AddressOf(definition));
  GN_ASSIGN_OR_RETURN(TlsPems tls, ReadServerTls(options.tls));
  GN_ASSIGN_OR_RETURN(ServerDevices devices, ServerDevices::Open(definition, options.gpus));
  GN_ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener, Listener::Bind(address));
  std::unique_ptr<Server> server(
      new Server(std::make_unique<Parts>(std::move(definition), options.limits, std::move(tls),
                                         std::move(listener), std::move(devices))));
  if (options.start) GN_RETURN_IF_ERROR(server->Start());
  return server;
}

StatusOr<std::unique_ptr<Server>> Server::Create(const proto::ClusterDef& cluster,
                                                 const ServerOptions& options) {
  GN_ASSIGN_OR_RETURN(proto::ServerDef definition, InferServerDef(cluster, options));
  return Create(std::move(definition), options);
}

StatusOr<std::unique_ptr<Server>> Server::Create(const ClusterSpec& cluster,
                                                 const ServerOptions& options) {
  return Create(ToClusterDef(cluster), options);
}

StatusOr<std::unique_ptr<Server>> Server::CreateLocalServer(
    const std::optional<proto::ConfigProto>& config, bool start) {
  const ClusterSpec cluster = {{"local", {"127.0.0.1:0"}}};
  return Create(cluster, {.config = config, .start = start});
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() { parts_->Stop(/*drain_seconds=*/0); }

const proto::ServerDef& Server::server_def() const { return parts_->definition; }
const std::string& Server::target() const { return parts_->target; }
int Server::open_sessions() const { return parts_->master.open_sessions(); }

Status Server::Start() {
  Parts& parts = *parts_;
  const std::lock_guard changing(parts.starting_or_stopping);
  if (parts.is_stopped) return FailedPrecondition("a server that has stopped cannot start again");
  if (parts.transport) return OkStatus();
  const InterruptScope outlives_this_call(nullptr);
  const auto handle = [&parts](IncomingCall& call) {
    return parts.master.Handle(call, parts.listener->Find(call.peer()));
  };
  GN_ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport,
                      Transport::Start(parts.limits, parts.tls, handle));
  GN_RETURN_IF_ERROR(parts.listener->Start(
      parts.limits.max_connections,
      [adopter = transport.get()](int descriptor) { adopter->Adopt(descriptor); }));
  parts.transport = std::move(transport);
  parts.tidier = std::thread([&parts] {
    while (!parts.AwaitStop(kTidyingPeriod)) parts.master.Tidy();
  });
  return OkStatus();
}

Status Server::Stop() {
  parts_->Stop(parts_->limits.drain_seconds);
  return OkStatus();
}

Status Server::Join() {
  std::unique_lock lock(parts_->mutex);
  parts_->stopped.wait(lock, [&] { return parts_->is_stopped; });
  return OkStatus();
}

}  // namespace grapnel
