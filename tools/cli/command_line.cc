#include "tools/cli/command_line.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "CLI/CLI.hpp"
#include "absl/cleanup/cleanup.h"
#include "base/version.h"
#include "formats/staging.h"
#include "server/transport.h"
#include "tools/cli/commands.h"
#include "tools/cli/display.h"
#include "tools/cli/export.h"
#include "tools/cli/in_memory.h"
#include "tools/cli/overwrites.h"
#include "tools/cli/run_config_flags.h"
#include "tools/cli/watchdog.h"

namespace grapnel {
namespace {

enum ExitStatus { kDone = 0, kCheckFailed = 1, kBadInput = 2, kRunFailed = 3 };

ExitStatus ExitStatusOf(const Status& error) {
  switch (error.code()) {
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kDataLoss:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kUnimplemented:
      return kBadInput;
    default:
      return kRunFailed;
  }
}

using Command = StatusOr<Answer> (*)(const Flags&);

class Parser {
 public:
  explicit Parser(const InMemory* in_memory = nullptr) {
    flags_.in_memory = in_memory;
    app_.require_subcommand(0, 1);
    app_.set_version_flag("--version", Str("grapnel ", kVersion));
    AddModelCommand("inspect", "Shows a model's inputs, outputs, ops, parameters and flops",
                    InspectCommand);

    CLI::App& run = AddModelCommand("run", "Runs one step", RunCommand);
    run.add_option("-o,--out", flags_.output, "Writes the outputs into this folder as .npy files");
    AddTargetFlags(run);

    CLI::App& timed =
        AddModelCommand("measure", "Times a step, and shows where the time goes", MeasureCommand);
    AddCostFlags(timed);
    AddTargetFlags(timed);

    CLI::App& simulate = AddModelCommand(
        "simulate", "Predicts a step's time and memory on other devices", SimulateCommand);
    simulate.get_option("--device")
        ->description(
            "A catalog name (see `devices`), 4xh100 or a profile file; t4,a100 sweeps them");
    simulate.add_option("--batches", flags_.simulation.batches, "Sweeps batch sizes: 1,8,32")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::Range(int64_t{1}, kLargest));
    AddCostFlags(simulate);
    AddSimulationFlags(simulate);
    AddRunConfigFlags(simulate);

    CLI::App& calibrate =
        AddCommand("calibrate", "Profiles this machine, for `simulate --device`", CalibrateCommand);
    calibrate.add_option("-o,--output", flags_.output, "The profile to write")->required();
    AddDeviceFlags(calibrate);
    calibrate.add_option("--threads", flags_.threads, "Threads for each op (default: every core)")
        ->check(CLI::Range(1, 1024));
    calibrate.add_option("--budget", flags_.budget, "About how many seconds to measure for")
        ->check(CLI::Range(0.0, 1e9));

    CLI::App& optimize = AddModelCommand(
        "optimize", "Writes a faster model that stock TensorFlow runs", OptimizeCommand);
    optimize
        .add_option("-o,--output", flags_.output,
                    "A GraphDef (.pb, .pbtxt), a MetaGraph (.meta), or a SavedModel folder")
        ->required(in_memory == nullptr);
    optimize.add_flag("--freeze", flags_.freeze,
                      "Turns the variables that the step only reads into constants");
    optimize.add_option("--explain", flags_.explain,
                        "Says which rules changed this node or declined, and why");
    optimize.get_option("--device")
        ->description("What the model will run on: cpu, gpu, a catalog name or a profile file");
    CLI::Option* measure = optimize.add_flag(
        "--measure", flags_.measure, "Times the step's nodes first, for the passes to choose by");
    optimize
        .add_option("--costs", flags_.simulation.costs,
                    "A saved cost graph, for the passes to choose by; repeatable")
        ->allow_extra_args(false)
        ->excludes(measure);
    optimize.add_flag("--strip-unused", flags_.strip_unused,
                      "Turns fed tensors into placeholders, and drops all that is then unneeded");
    optimize.add_flag("--remove-training-nodes", flags_.remove_training_nodes,
                      "Removes assertions, checks, printing and gradient markers");
    optimize.add_flag("--remove-devices", flags_.remove_devices, "Clears devices and colocations");
    optimize.add_option("--rename", flags_.renames, "OLD=NEW: renames a node of a GraphDef")
        ->allow_extra_args(false);
    optimize
        .add_option("--fix-shape", flags_.fixed_shapes,
                    "NAME=1,?,?,3: the written model takes only this shape")
        ->allow_extra_args(false);
    optimize.add_option("--weight-bits", flags_.weight_bits, "Stores weights in fewer bits")
        ->check(CLI::IsMember({8, 16}));

    CLI::App& ab = AddModelCommand("ab", "Compares two pass settings, or two models", AbCommand);
    CLI::Option* other =
        ab.add_option("other", flags_.other_model, "A second model, to compare with the first");
    CLI::Option* a =
        ab.add_option("--a", flags_.a, "The first side's passes (none; with two models, default)");
    ab.add_option("--b", flags_.b, "The second side's passes (default)");
    ab.add_flag("--each", flags_.each, "Prices each of the second side's passes by leaving it out")
        ->excludes(other, a);
    ab.add_flag("--simulate", flags_.simulate, "Compares predicted times on --device");
    ab.add_option("--max-slowdown", flags_.max_slowdown_percent,
                  "Fails where the second side is surely slower by more than this percentage")
        ->check(CLI::Range(0.0, 1e9));
    AddComparisonFlags(ab, /*is_timed=*/true);
    AddTargetFlags(ab)->excludes("--simulate", "--each");
    AddSimulationFlags(ab);

    AddComparisonFlags(
        AddModelCommand("verify",
                        "Checks that the passes keep the results, or names the rewrite at fault",
                        VerifyCommand),
        /*is_timed=*/false);

    CLI::App& tune = AddModelCommand("tune", "Searches for the fastest pass settings", TuneCommand);
    tune.add_option("-o,--output", flags_.output, "Writes them as a ConfigProto, for --config");
    AddComparisonFlags(tune, /*is_timed=*/true);

    AddReportFlags(
        AddModelCommand("report", "Writes one page on where the time goes, and what to do about it",
                        ReportCommand));
    AddCheckFlags(AddModelCommand(
        "check", "Fails where a step costs more than a budget or a baseline", CheckCommand));

    AddServerFlags(
        AddCommand("serve", "Serves sessions, to TensorFlow's clients too", ServeCommand));
    AddCommand("passes", "Lists the passes", PassesCommand);
    AddCommand("devices", "Lists the devices", DevicesCommand);
  }

  int Run(int argc, const char* const* argv) {
    SimplifyHelp();
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      std::fprintf(stderr, "grapnel: %s\nRun with --help for more.\n",
                   Printable(DescribeMisuse(error)).c_str());
      return kBadInput;
    }
    if (!command_) {
      std::fputs(app_.help().c_str(), stderr);
      return kBadInput;
    }
    BeginProgress();
    const StatusOr<Answer> answer = ExecuteWatched();
    EndProgress();
    const StatusOr<std::string> text = answer.ok() ? Render(*answer) : answer.status();
    if (!text.ok()) {
      std::fprintf(stderr, "grapnel: %s\n", DescribeError(text.status()).ToString().c_str());
      return ExitStatusOf(text.status());
    }
    if (std::fputs(text->c_str(), stdout) < 0 || std::fflush(stdout) != 0) return kRunFailed;
    if (answer->afterwards && !answer->afterwards().ok()) return kRunFailed;
    return answer->check_failed ? kCheckFailed : kDone;
  }

  StatusOr<Answer> Call(const std::vector<std::string>& words) {
    try {
      app_.parse(std::vector(words.rbegin(), words.rend()));
    } catch (const CLI::ParseError& error) {
      return InvalidArgument(DescribeMisuse(error));
    }
    GN_REQUIRE(command_, "no command is given");
    if (flags_.max_memory == 0) return Execute();
    // The limit is the whole process's, so calls that set one take turns, and put the old one back.
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    const absl::Cleanup restore = [limit = MemoryLimit()] { SetMemoryLimit(limit); };
    return Execute();
  }

 private:
  // The library would spell out each flag's range: "INT:INT in [1 - 1073741824]".
  void SimplifyHelp() {
    app_.footer("Start with `grapnel measure MODEL`. `grapnel COMMAND --help` lists the flags.");
    for (CLI::App* command : app_.get_subcommands(nullptr)) {
      for (CLI::Option* option : command->get_options()) {
        const std::string type = option->get_type_name();
        const size_t colon = type.find(':');
        if (colon == std::string::npos) continue;
        const std::string rest = type.substr(colon + 1);
        option->option_text(rest.starts_with('{') ? rest : rest.starts_with("SIZE") ? "SIZE" : "N");
      }
    }
  }

  // The library's message, or a better one for a misspelt command or flag.
  std::string DescribeMisuse(const CLI::ParseError& error) {
    std::vector<std::string> known;
    if (app_.get_subcommands().empty()) {
      if (app_.remaining().empty()) return error.what();
      for (const CLI::App* app : app_.get_subcommands(nullptr)) known.push_back(app->get_name());
      const std::string word = app_.remaining()[0];
      return Str("there is no command '", word, "'.", DidYouMean(word, known));
    }
    const CLI::App& command = *app_.get_subcommands()[0];
    for (const CLI::Option* option : command.get_options()) known.push_back(option->get_name());
    for (const std::string& word : command.remaining()) {
      if (!word.starts_with("--") || word == "--") continue;
      const std::string flag = word.substr(0, word.find('='));
      return Str(command.get_name(), " has no flag ", flag, ".", DidYouMean(flag, known));
    }
    return Str(command.get_name(), ": ", error.what());
  }

  StatusOr<Answer> Execute() {
    const auto is_given = [&](const char* flag) {
      const CLI::Option* option = app_.get_subcommands()[0]->get_option_no_throw(flag);
      return option && option->count() > 0;
    };
    GN_RETURN_IF_ERROR(
        ApplyRunConfig(command_ == SimulateCommand || flags_.simulate, is_given, flags_));
    if (flags_.max_memory > 0) SetMemoryLimit(flags_.max_memory);
    try {
      GN_RETURN_IF_ERROR(CheckOutputFlags(flags_, /*writes_model=*/command_ == OptimizeCommand));
      return command_(flags_);
    } catch (const std::bad_alloc&) {
      return ResourceExhausted("out of memory");
    }
  }

  // No file is half written while a deadline runs, so the process can simply end.
  StatusOr<Answer> ExecuteWatched() {
    const Watchdog watchdog([this](const Status& error) {
      EndProgress();
      std::fprintf(stderr, "grapnel: %s\n", DescribeError(error).ToString().c_str());
      std::_Exit(kRunFailed);
    });
    return Execute();
  }

  StatusOr<std::string> Render(const Answer& answer) const {
    if (flags_.json || flags_.format == "json") return JsonText(answer.json) + "\n";
    if (flags_.format == "csv") return ToCsv(answer.json, flags_.table);
    if (flags_.format == "markdown") return ToMarkdown(answer.json, flags_.table, flags_.top);
    return answer.text.ToString();
  }

  Lines DescribeError(const Status& error) const {
    const std::string message(error.message());
    const auto names = [&](const std::string& model) {
      return !model.empty() && message.find(model) != std::string::npos;
    };
    return flags_.model.empty() || names(flags_.model) || names(flags_.other_model)
               ? MessageOf(error)
               : Lines(flags_.model, ": ", MessageOf(error));
  }

  CLI::App& AddCommand(const char* name, const char* description, Command command) {
    CLI::App& app = *app_.add_subcommand(name, description);
    app.callback([this, command] { command_ = command; });
    CLI::Option* json = app.add_flag("--json", flags_.json, "Prints one JSON object");
    app.add_option("--format", flags_.format, "How to print the answer")
        ->check(CLI::IsMember({"text", "json", "csv", "markdown"}))
        ->excludes(json);
    app.add_option("--table", flags_.table,
                   "Chooses one table of CSV or Markdown, by its JSON key");
    return app;
  }

  CLI::App& AddModelCommand(const char* name, const char* description, Command command) {
    CLI::App& app = AddCommand(name, description, command);
    app.add_option("model", flags_.model, "A GraphDef, MetaGraph or SavedModel")->required();
    const auto repeated = [&](const char* flag, std::vector<std::string>& values,
                              const char* help) {
      return app.add_option(flag, values, help)->allow_extra_args(false);
    };
    app.option_defaults()->group("The step");
    repeated("--input", flags_.inputs, "NAME=FILE.npy feeds any tensor; repeatable");
    repeated("--shape", flags_.shapes,
             "NAME=1,224,224,3 fixes an input's unknown dimensions; repeatable");
    app.add_option("--batch", flags_.batch, "Fixes the inputs' unknown first dimension")
        ->check(CLI::Range(int64_t{1}, kLargest));
    repeated("--fetch", flags_.fetches, "A tensor to compute, or an op to run; repeatable");
    repeated("--init", flags_.inits, "An op to run first; repeatable");
    repeated("--tags", flags_.tags, "Chooses a SavedModel's graph: serve,gpu")->delimiter(',');
    app.add_option("--signature", flags_.signature, "Chooses a SavedModel's signature");
    app.add_option("--checkpoint", flags_.checkpoint, "Restores variables from this checkpoint");
    app.add_option("--seed", flags_.seed, "For generated inputs");

    app.option_defaults()->group("Rewriting");
    app.add_option("--passes", flags_.passes,
                   "none, default, pruning,constfold or default,-remap,+debug_stripper");
    app.add_option("--config", flags_.config, "A ConfigProto, text or binary; flags win over it");
    app.add_flag("--fast-math", flags_.fast_math,
                 "Allows rules that are right only for finite values");

    app.option_defaults()->group("Running");
    AddDeviceFlags(app);
    app.add_option("--threads", flags_.threads, "Threads for each op (default: every core)")
        ->check(CLI::Range(1, 1024));
    app.add_option("--warmup", flags_.warmup, "Steps before the timed ones")
        ->check(CLI::Range(0, 1 << 30));
    app.add_option("--steps", flags_.steps, "Timed steps (default: as many as needed)")
        ->check(CLI::Range(1, 1 << 30));
    app.add_option("--timeout", flags_.timeout,
                   "Seconds for a step, for init ops, and for rewriting; 0 for none (default: 120)")
        ->check(CLI::Range(0.0, 1e9));
    app.add_option("--executor", flags_.executor, "linear or dataflow (default: by the graph)");
    app.add_option("--max-memory", flags_.max_memory, "Bounds tensor memory: 512MiB, 4GiB")
        ->transform(CLI::AsSizeValue(false))
        ->check(CLI::Range(int64_t{1}, kLargest));
    app.add_flag("--allow-file-reads", flags_.allow_reads,
                 "Lets the model read files other than its own");
    app.add_flag("--allow-file-writes", flags_.allow_writes, "Lets the model write files");
    app.option_defaults()->group("Options");
    return app;
  }

  void AddDeviceFlags(CLI::App& app) {
    app.add_option("--device", flags_.device, "Where to run");
    app.add_option("--gpu-math", flags_.simulation.gpu_math,
                   "How a GPU multiplies float32 (default: tf32)")
        ->check(CLI::IsMember({"fp32", "tf32"}));
  }

  void AddCostFlags(CLI::App& app) {
    app.add_option("--top", flags_.top, "How many nodes and op types to list")
        ->check(CLI::Range(0, 1 << 30));
    app.add_option("--trace", flags_.trace, "Writes a timeline that Perfetto opens");
    app.add_option("--save-costs", flags_.save_costs, "Writes the cost graph");
  }

  void AddReportFlags(CLI::App& app) {
    app.add_option("-o,--output", flags_.output, "A page (.html), or its tables (.md, .csv, .json)")
        ->required();
    app.add_option("--budget", flags_.budget, "About how many seconds to spend (default: 20)")
        ->check(CLI::Range(0.0, 1e9));
    CLI::Option* simulate =
        app.add_flag("--simulate", flags_.simulate, "Reports the step as predicted on --device");
    app.add_option("--profile", flags_.report.profile,
                   "This machine's, from `calibrate` (default: a brief calibration)")
        ->excludes(simulate);
    app.add_option("--compare", flags_.report.devices, "Other devices to predict for, or none")
        ->delimiter(',')
        ->allow_extra_args(false);
    app.add_option("--top", flags_.top, "How many nodes Markdown lists")
        ->check(CLI::Range(0, 1 << 30));
  }

  void AddCheckFlags(CLI::App& app) {
    using Units = std::map<std::string, double>;
    CheckFlags& flags = flags_.check;
    app.add_option("--baseline", flags.baseline, "The file of costs to compare with");
    app.add_flag("--update", flags.update, "Writes the baseline anew");
    app.add_flag("--simulate", flags_.simulate,
                 "Checks predicted costs on --device, which never vary");
    app.option_defaults()->group("Budgets");
    const auto limit = [&](const char* flag, std::optional<double>& value, const char* help) {
      return app.add_option(flag, value, help)->check(CLI::Range(0.0, 1e30));
    };
    limit("--max-step-time", flags.max_micros, "800us, 2.5ms, 1s")
        ->transform(CLI::AsNumberWithUnit(Units{{"us", 1}, {"ms", 1e3}, {"s", 1e6}},
                                          CLI::AsNumberWithUnit::UNIT_REQUIRED));
    limit("--max-peak-memory", flags.max_bytes, "512MiB, 4GiB")->transform(CLI::AsSizeValue(false));
    limit("--max-flops", flags.max_flops, "Of one step as written: 300M, 8.2G")
        ->transform(CLI::AsNumberWithUnit(Units{{"k", 1e3}, {"m", 1e6}, {"g", 1e9}, {"t", 1e12}}));
    limit("--max-nodes", flags.max_nodes, "That the step needs, as written");
    app.add_option("--slack", flags.slack_percent,
                   "Percent of growth over the baseline (default: 2)")
        ->check(CLI::Range(0.0, 1e9));
    limit("--time-slack", flags.time_slack_percent,
          "The same for time (default: 10 where measured)");
    AddSimulationFlags(app);
  }

  void AddRunConfigFlags(CLI::App& app) {
    CLI::Option* variable =
        app.add_flag("--tf-config", flags_.tf_config,
                     "Takes the target, or the cluster to simulate, from the variable TF_CONFIG");
    app.add_option("--run-config", flags_.run_config, "The same from a file, or from JSON itself")
        ->excludes(variable);
  }

  void AddTlsFlags(CLI::App& app) {
    app.add_option("--tls-certificate", flags_.tls.certificate, "This end's certificate, as PEM");
    app.add_option("--tls-key", flags_.tls.key, "Its private key");
    app.add_option("--tls-authority", flags_.tls.authority,
                   "Who must have signed the other end's certificate");
  }

  CLI::Option* AddTargetFlags(CLI::App& app) {
    app.option_defaults()->group("Running elsewhere");
    CLI::Option* target = app.add_option("--target", flags_.target,
                                         "grpc://HOST:PORT of a grapnel or TensorFlow server");
    AddTlsFlags(app);
    AddRunConfigFlags(app);
    app.option_defaults()->group("Options");
    return target;
  }

  void AddServerFlags(CLI::App& app) {
    ServerLimits& limits = flags_.server_limits;
    app.add_option("--config", flags_.config, "A ConfigProto: the defaults of every session");
    app.add_option("--threads", flags_.threads,
                   "The most threads for each op (default: every core)")
        ->check(CLI::Range(1, 1024));
    app.add_option("--max-memory", flags_.max_memory, "Bounds the server's memory: 512MiB, 4GiB")
        ->transform(CLI::AsSizeValue(false))
        ->check(CLI::Range(int64_t{1}, kLargest));
    app.add_flag("--allow-file-reads", limits.allow_file_reads, "Lets clients' graphs read files");
    app.add_flag("--allow-file-writes", flags_.allow_writes, "Lets clients' graphs write files");
    AddTlsFlags(app);
    app.option_defaults()->always_capture_default();
    app.add_option("--listen", flags_.listen, "HOST:PORT; port 0 picks a free one");
    app.add_option("--job", flags_.job, "The job in the server's device names");
    app.add_option("--max-message", limits.max_message_bytes, "Bounds a request or an answer")
        ->transform(CLI::AsSizeValue(false));
    app.add_option("--max-sessions", limits.max_sessions, "That are open at once");
    app.add_option("--max-connections", limits.max_connections, "That are open at once");
    app.add_option("--max-calls", limits.max_calls, "That run at once");
    app.add_option("--reconnect-seconds", limits.reconnect_seconds,
                   "How long a session outlasts its client's connection, if there is room");
    app.add_option("--idle-seconds", limits.idle_seconds,
                   "Unless 0, frees sessions unused this long");
    app.add_option("--drain-seconds", limits.drain_seconds, "What running steps get after SIGTERM");
  }

  void AddSimulationFlags(CLI::App& app) {
    SimulationFlags& flags = flags_.simulation;
    DataParallel& parallel = flags.data_parallel;
    const auto repeated = [&](const char* flag, std::vector<std::string>& values,
                              const char* help) {
      app.add_option(flag, values, help)->allow_extra_args(false);
    };
    app.option_defaults()->group("Simulating");
    app.add_option("--order", flags.order, "fifo, lifo, first_ready, priority or composite");
    repeated("--costs", flags.costs, "A saved cost graph, whose times replace predicted ones");
    repeated("--trips", flags.trips, "LOOP=COUNT, or a COUNT for every loop that is not inferred");
    repeated("--trips-from", flags.trips_from, "A saved cost graph, for how often nodes run");
    app.add_option("--replicas", flags.replicas, "Data-parallel copies of the step; 1,8,64 sweeps")
        ->delimiter(',')
        ->allow_extra_args(false);
    app.add_option("--parameter-servers", parallel.parameter_servers, "In place of all-reduce");
    app.add_option("--replicas-per-host", parallel.replicas_per_host, "(default: 8)");
    app.add_option("--network-bandwidth", parallel.network.gigabytes_per_second,
                   "Of each host, in GB/s (default: 25)");
    app.add_option("--network-latency", parallel.network.latency_us, "In us (default: 5)");
  }

  void AddComparisonFlags(CLI::App& app, bool is_timed) {
    app.add_option("--tolerance", flags_.tolerance,
                   "The error allowed, as a share of each element's scale")
        ->check(CLI::Range(0.0, 1e9));
    if (is_timed)
      app.add_option("--budget", flags_.budget, "About how many seconds to spend")
          ->check(CLI::Range(0.0, 1e9));
  }

  static constexpr int64_t kLargest = int64_t{1} << 60;

  CLI::App app_{"Measures, predicts and speeds up TensorFlow graphs.", "grapnel"};
  Flags flags_;
  Command command_ = nullptr;
};

}  // namespace

int RunCommandLine(int argc, const char* const* argv) {
  MakeGrpcLogPrintable();
  CleanUpStagingOnSignals();
  return Parser().Run(argc, argv);
}

StatusOr<Answer> CallCommand(const std::vector<std::string>& words, const InMemory& in_memory) {
  return Parser(&in_memory).Call(words);
}

}  // namespace grapnel
