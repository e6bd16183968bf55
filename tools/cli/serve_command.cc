#include "tools/cli/serve_command.h"

#include <climits>
#include <csignal>
#include <cstdio>
#include <future>
#include <limits>

#include "commands/runtime_options.h"
#include "commands/shared_options.h"
#include "optimizers/passes/narrow_layers.h"
#include "server/models/model_server.h"
#include "server/models/version_folders.h"
#include "server/server.h"
#include "session/config.h"
#include "workflows/precision.h"
#include "workflows/setup.h"

namespace grapnel {
namespace {

using commands::Option;
using commands::OptionTable;
using commands::OptionValue;

constexpr char kModelGroup[] = "With a model";
constexpr char kSessionsGroup[] = "Without a model";
constexpr char kSessionsAddress[] = "127.0.0.1:2222";

// The options of both modes are in `sessions`.
struct ServeRequest {
  workflows::Scenario scenario;  // For its model, `passes` and `runtime` alone.
  ServerOptions sessions;
  ModelServerOptions model;
  std::optional<std::string> listen;
  std::optional<int64_t> max_message_bytes;
  std::optional<int> max_calls;
  std::string job = "local";
  std::optional<std::string> batching_file;
};

// The server checks its own ranges.
void AddCount(OptionTable& options, const char* name, int& field, const char* help) {
  options.Integer(name, field, INT_MIN, INT_MAX, Str(help, " (default: ", field, ")"));
}

void AddSeconds(OptionTable& options, const char* name, double& field, const char* help) {
  const auto number = [](const OptionValue& value) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return commands::ToNumber(value, -kInfinity, kInfinity);
  };
  options.One(name, field, number, Str(help, " (default: ", field, ")")).Placeholder("N");
}

void AddCommonOptions(OptionTable& options, ServeRequest& request) {
  workflows::RuntimeOptions& runtime = request.scenario.runtime;
  ServerLimits& limits = request.sessions.limits;
  options.Text("listen", request.listen,
               Str("HOST:PORT for gRPC; port 0 picks a free one (default: ", request.model.listen,
                   "; without a model, ", kSessionsAddress, ")"));
  options.Text("config", runtime.config_file, "A ConfigProto: the defaults of every session");
  options.Integer("threads", runtime.threads, 1, commands::kMostThreads,
                  "The most threads for each op (default: every core)");
  options.Integer("gpus", request.sessions.gpus.count, 0, 1024,
                  "GPUs for the sessions (default: the config's device_count, or none)");
  options.Switch("allow_tf32", request.sessions.gpus.allow_tf32,
                 "Lets GPUs multiply float32 in TensorFloat-32");
  commands::AddMaxMemoryOption(options, runtime.max_memory,
                               "Bounds the server's memory: 512MiB, 4GiB");
  options.Switch("allow_file_reads", limits.allow_file_reads, "Lets graphs read any file");
  options.Switch("allow_file_writes", limits.allow_file_writes, "Lets graphs write files");
  commands::AddTlsOptions(options, request.sessions.tls);
  options
      .One("max_message_bytes", request.max_message_bytes, commands::ToBytes,
           Str("Bounds a request or an answer (default: ",
               request.model.version.max_message_bytes >> 20, "MiB; without a model, ",
               limits.max_message_bytes >> 20, "MiB)"))
      .Flag("--max-message")
      .Placeholder("SIZE");
  AddCount(options, "max_connections", limits.max_connections, "That are open at once");
  options.Integer("max_calls", request.max_calls, INT_MIN, INT_MAX,
                  Str("That run or wait at once (default: ", limits.max_calls,
                      " more than may wait in the queue)"));
  AddSeconds(options, "drain_seconds", limits.drain_seconds,
             "What running steps get after SIGTERM");
}

void AddModelOptions(OptionTable& options, ServeRequest& request) {
  ModelServerOptions& model = request.model;
  options.BeginGroup(kModelGroup);
  options.Text("name", model.model.name,
               Str("What clients call the model (default: ", model.model.name, ")"));
  options.Text("rest", model.rest, "Also serves REST, health and metrics there")
      .Placeholder("HOST:PORT");
  options.Add("tags", Option::Count::kMany, "Chooses the SavedModel's graph: serve,gpu",
              [&model](const OptionValue& tags) {
                for (const OptionValue& tag : commands::ToList(tags))
                  model.version.tags.push_back(commands::ToText(tag));
                return OkStatus();
              });
  options.Text("passes", request.scenario.passes.spec, "none, default, or default,-remap");
  options.Switch("fast_math", request.scenario.passes.fast_math,
                 "Allows rules that are right only for finite values");
  commands::AddPrecisionOption(options, request.scenario.passes.precision);
  options.Text("batching", request.batching_file, "TensorFlow Serving's batching parameters")
      .Placeholder("FILE");
  options.Integer("concurrency", model.queue.concurrency, 1, commands::kMostThreads,
                  "Steps that run at once (default: num_batch_threads, or one for each core)");
  options.Integer("max_queue", model.queue.max_waiting, 0, 1 << 20,
                  Str("Requests that may wait (default: ", model.queue.max_waiting, ")"));
  options.Number("timeout", request.scenario.runtime.timeout,
                 Str("Seconds for a request, waiting included; 0 for none (default: ",
                     model.version.session.timeout_seconds, ")"));
  options.Number(
      "poll_seconds", model.model.poll_seconds,
      Str("Between looks for new versions; 0 for none (default: ", model.model.poll_seconds, ")"));
  options.Number("load_seconds", model.model.load_seconds,
                 Str("For a version to load and warm up; 0 for no limit (default: ",
                     model.model.load_seconds, ")"));
}

void AddSessionsOptions(OptionTable& options, ServeRequest& request) {
  ServerLimits& limits = request.sessions.limits;
  options.BeginGroup(kSessionsGroup);
  options.Text("job", request.job,
               Str("The job in the server's device names (default: ", request.job, ")"));
  AddCount(options, "max_sessions", limits.max_sessions, "That are open at once");
  AddSeconds(options, "reconnect_seconds", limits.reconnect_seconds,
             "How long a session outlasts its client's connection, if there is room");
  AddSeconds(options, "idle_seconds", limits.idle_seconds,
             "Unless 0, frees sessions unused this long");
}

Status CheckMode(OptionTable& options, const std::string& model) {
  for (const Option& option : options.all()) {
    if (!option.is_given) continue;
    GN_REQUIRE(option.group != kModelGroup || !model.empty(), "`", option.name,
               "` needs a model to serve");
    GN_REQUIRE(option.group != kSessionsGroup || model.empty(), "`", option.name,
               "` is for serving sessions, without a model");
    GN_REQUIRE(option.name != "poll_seconds" || !IsOneModel(model),
               "`poll_seconds` needs a folder of versions, which ", model, " is not");
  }
  return OkStatus();
}

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

// `how` is SIG_BLOCK or SIG_UNBLOCK. Threads inherit it, and none of a server's may take them.
void MaskStopSignals(int how) {
  const sigset_t signals = StopSignals();
  pthread_sigmask(how, &signals, nullptr);
}

void AwaitStopSignal() {
  const sigset_t signals = StopSignals();
  int received = 0;
  sigwait(&signals, &received);
  MaskStopSignals(SIG_UNBLOCK);  // A second signal ends it at once.
}

StatusOr<commands::Reply> ServeSessions(const ServeRequest& request, proto::ConfigProto config,
                                        std::function<Status()>& serve_until_signal) {
  ServerOptions options = request.sessions;
  options.config = std::move(config);
  ServerLimits& limits = options.limits;
  limits.max_message_bytes = request.max_message_bytes.value_or(limits.max_message_bytes);
  limits.max_calls = request.max_calls.value_or(limits.max_calls);
  const ClusterSpec cluster = {{request.job, {request.listen.value_or(kSessionsAddress)}}};
  MaskStopSignals(SIG_BLOCK);
  GN_ASSIGN_OR_RETURN(const std::shared_ptr<Server> server, Server::Create(cluster, options));

  commands::Reply reply;
  reply.answer.json["target"] = server->target();
  reply.answer.text = Lines("Serving at ", server->target(), "\n");
  serve_until_signal = [server] {
    AwaitStopSignal();
    return server->Stop();
  };
  return reply;
}

StatusOr<ModelServerOptions> ModelOptionsOf(const ServeRequest& request,
                                            const proto::ConfigProto& config) {
  const workflows::Scenario& scenario = request.scenario;
  const ServerLimits& limits = request.sessions.limits;
  ModelServerOptions options = request.model;
  options.model.path = scenario.model.path;
  options.listen = request.listen.value_or(options.listen);
  options.tls = request.sessions.tls;
  options.max_connections = limits.max_connections;
  options.max_calls = request.max_calls;
  options.drain_seconds = limits.drain_seconds;
  if (request.max_message_bytes) options.version.max_message_bytes = *request.max_message_bytes;
  if (request.batching_file) {
    GN_ASSIGN_OR_RETURN(options.queue.batching, ReadBatchingParameters(*request.batching_file));
  }

  SessionSettings& session = options.version.session;
  GN_RETURN_IF_ERROR(ApplyConfig(config, session));
  if (scenario.passes.spec) GN_RETURN_IF_ERROR(session.passes.Select(*scenario.passes.spec));
  GN_RETURN_IF_ERROR(workflows::ApplyPrecision(scenario.passes, session.passes));
  session.passes.fast_math |= scenario.passes.fast_math;
  session.timeout_seconds = scenario.runtime.timeout.value_or(session.timeout_seconds);
  session.allow_file_reads = limits.allow_file_reads;
  session.allow_file_writes = limits.allow_file_writes;
  session.gpus.allow_tf32 = request.sessions.gpus.allow_tf32;
  if (request.sessions.gpus.count > 0) {
    session.gpus.count = request.sessions.gpus.count;
    session.gpus.allow_fewer = false;
  }
  GN_REQUIRE(session.gpus.count == 0 || !NarrowPassOf(session.passes),
             "`precision` is for a CPU, and excludes `gpus`");
  return options;
}

StatusOr<commands::Reply> ServeModel(const ServeRequest& request, const proto::ConfigProto& config,
                                     const Wording& wording,
                                     std::function<Status()>& serve_until_signal) {
  GN_ASSIGN_OR_RETURN(ModelServerOptions options, ModelOptionsOf(request, config));
  std::signal(SIGPIPE, SIG_IGN);  // Whoever reads the log may go.
  options.log = [respell = wording.respell](const std::string& line) {
    std::fprintf(stderr, "grapnel: %s\n", respell(Printable(line)).c_str());
  };
  if (const auto& batching = options.queue.batching; batching && !batching->caveat.empty())
    options.log(batching->caveat);
  // A model takes a while to load, during which a signal ends the process as usual.
  MaskStopSignals(SIG_BLOCK);
  auto starting = std::async(std::launch::async, ModelServer::Start, std::move(options));
  MaskStopSignals(SIG_UNBLOCK);
  starting.wait();
  MaskStopSignals(SIG_BLOCK);
  GN_ASSIGN_OR_RETURN(const std::shared_ptr<ModelServer> server, starting.get());

  commands::Reply reply;
  const std::string& name = server->model().name();
  const std::string& rest = server->rest_url();
  reply.answer.json["name"] = name;
  reply.answer.json["target"] = server->target();
  if (!rest.empty()) reply.answer.json["rest"] = rest;
  reply.answer.text =
      Lines("Serving '", name, "' at ", server->target(), rest.empty() ? "" : " and ", rest, "\n");
  serve_until_signal = [server] {
    AwaitStopSignal();
    server->Stop();
    return OkStatus();
  };
  return reply;
}

}  // namespace

std::unique_ptr<commands::Command> MakeServeCommand(std::function<Status()>& serve_until_signal) {
  auto made = std::make_unique<commands::Command>(
      "serve", "Serves a SavedModel as TensorFlow Serving does or, without one, sessions");
  commands::Command& command = *made;
  auto& request = command.Own<ServeRequest>();
  const std::string& model = request.scenario.model.path;
  command.scenario = &request.scenario;
  command.models = {&request.scenario.model};
  command.model_is_optional = true;
  command.model_help = "A SavedModel, or a folder of numbered versions; without one, sessions";
  command.finish_request = [&] { return CheckMode(command.options, model); };
  command.run = [&]() -> StatusOr<commands::Reply> {
    const workflows::RuntimeOptions& runtime = request.scenario.runtime;
    GN_ASSIGN_OR_RETURN(proto::ConfigProto config, workflows::ConfigOf(runtime));
    if (runtime.threads > 0) config.set_intra_op_parallelism_threads(runtime.threads);
    return model.empty()
               ? ServeSessions(request, std::move(config), serve_until_signal)
               : ServeModel(request, config, command.rendering.wording, serve_until_signal);
  };
  AddCommonOptions(command.options, request);
  AddModelOptions(command.options, request);
  AddSessionsOptions(command.options, request);
  return made;
}

}  // namespace grapnel
