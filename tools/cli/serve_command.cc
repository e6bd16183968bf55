#include "tools/cli/serve_command.h"

#include <climits>
#include <csignal>
#include <limits>

#include "commands/shared_options.h"
#include "server/server.h"
#include "workflows/setup.h"

namespace grapnel {
namespace {

using commands::OptionValue;

struct ServeRequest {
  workflows::Scenario scenario;  // For its `runtime` alone.
  ServerOptions server;
  std::string listen = "127.0.0.1:2222";
  std::string job = "local";
};

// The server checks its own ranges.
void AddLimits(commands::OptionTable& options, ServerLimits& limits) {
  const auto count = [&](const char* name, int& field, const char* help) {
    options.Integer(name, field, INT_MIN, INT_MAX, Str(help, " (default: ", field, ")"));
  };
  const auto seconds = [&](const char* name, double& field, const char* help) {
    const auto number = [](const OptionValue& value) {
      constexpr double kInfinity = std::numeric_limits<double>::infinity();
      return commands::ToNumber(value, -kInfinity, kInfinity);
    };
    options.One(name, field, number, Str(help, " (default: ", field, ")")).Placeholder("N");
  };
  options
      .One("max_message_bytes", limits.max_message_bytes, commands::ToBytes,
           Str("Bounds a request or an answer (default: ", limits.max_message_bytes >> 20, "MiB)"))
      .Flag("--max-message")
      .Placeholder("SIZE");
  count("max_sessions", limits.max_sessions, "That are open at once");
  count("max_connections", limits.max_connections, "That are open at once");
  count("max_calls", limits.max_calls, "That run at once");
  seconds("reconnect_seconds", limits.reconnect_seconds,
          "How long a session outlasts its client's connection, if there is room");
  seconds("idle_seconds", limits.idle_seconds, "Unless 0, frees sessions unused this long");
  seconds("drain_seconds", limits.drain_seconds, "What running steps get after SIGTERM");
}

StatusOr<commands::Reply> Serve(const ServeRequest& request,
                                std::function<Status()>& serve_until_signal) {
  const workflows::RuntimeOptions& runtime = request.scenario.runtime;
  ServerOptions options = request.server;
  GN_ASSIGN_OR_RETURN(options.config, workflows::ConfigOf(runtime));
  if (runtime.threads > 0) options.config->set_intra_op_parallelism_threads(runtime.threads);

  // Before any thread starts, so that none of them takes the signals.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  GN_ASSIGN_OR_RETURN(const std::shared_ptr<Server> server,
                      Server::Create(ClusterSpec{{request.job, {request.listen}}}, options));

  commands::Reply reply;
  reply.answer.json["target"] = server->target();
  reply.answer.text = Lines("Serving at ", server->target(), "\n");
  serve_until_signal = [server, signals] {
    int received = 0;
    sigwait(&signals, &received);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);  // A second signal ends it at once.
    return server->Stop();
  };
  return reply;
}

}  // namespace

std::unique_ptr<commands::Command> MakeServeCommand(std::function<Status()>& serve_until_signal) {
  auto command =
      std::make_unique<commands::Command>("serve", "Serves sessions, to TensorFlow's clients too");
  auto& request = command->Own<ServeRequest>();
  command->scenario = &request.scenario;
  command->run = [&] { return Serve(request, serve_until_signal); };

  commands::OptionTable& options = command->options;
  workflows::RuntimeOptions& runtime = request.scenario.runtime;
  ServerLimits& limits = request.server.limits;
  options.Text("config", runtime.config_file, "A ConfigProto: the defaults of every session");
  options.Integer("threads", runtime.threads, 1, 1024,
                  "The most threads for each op (default: every core)");
  options.Integer("gpus", request.server.gpus.count, 0, 1024,
                  "GPUs for the sessions (default: the config's device_count, or none)");
  options.Switch("allow_tf32", request.server.gpus.allow_tf32,
                 "Lets GPUs multiply float32 in TensorFloat-32");
  commands::AddMaxMemoryOption(options, runtime.max_memory,
                               "Bounds the server's memory: 512MiB, 4GiB");
  options.Switch("allow_file_reads", limits.allow_file_reads, "Lets clients' graphs read files");
  options.Switch("allow_file_writes", limits.allow_file_writes, "Lets clients' graphs write files");
  commands::AddTlsOptions(options, request.server.tls);
  options.Text("listen", request.listen,
               Str("HOST:PORT; port 0 picks a free one (default: ", request.listen, ")"));
  options.Text("job", request.job,
               Str("The job in the server's device names (default: ", request.job, ")"));
  AddLimits(options, limits);
  return command;
}

}  // namespace grapnel
