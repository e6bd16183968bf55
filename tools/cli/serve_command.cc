// `serve`.
#include <csignal>

#include "server/server.h"
#include "tools/cli/commands.h"
#include "tools/cli/setup.h"

namespace grapnel {

StatusOr<Answer> ServeCommand(const Flags& flags) {
  GN_REQUIRE(!flags.in_memory, "`serve` is for the command line; a program makes a Server");
  ServerOptions options{.limits = flags.server_limits, .tls = flags.tls};
  options.limits.allow_file_writes = flags.allow_writes;
  GN_ASSIGN_OR_RETURN(options.config, ConfigOf(flags));
  if (flags.threads > 0) options.config->set_intra_op_parallelism_threads(flags.threads);

  // Before any thread starts, so that none of them takes the signals.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  GN_ASSIGN_OR_RETURN(const std::shared_ptr<Server> server,
                      Server::Create(ClusterSpec{{flags.job, {flags.listen}}}, options));

  Answer answer;
  answer.json["target"] = server->target();
  answer.text = Lines("Serving at ", server->target(), "\n");
  answer.afterwards = [server, signals] {
    int received = 0;
    sigwait(&signals, &received);
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);  // A second signal ends it at once.
    return server->Stop();
  };
  return answer;
}

}  // namespace grapnel
