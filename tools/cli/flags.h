// The values of every command's flags.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "costs/data_parallel.h"
#include "experiments/compare.h"
#include "server/limits.h"
#include "session/tls.h"

namespace grapnel {

struct InMemory;

struct SimulationFlags {
  std::string gpu_math = "tf32";
  std::string order;
  std::vector<std::string> costs;
  std::vector<std::string> trips;
  std::vector<std::string> trips_from;
  std::vector<int64_t> batches;
  std::vector<int> replicas = {1};
  DataParallel data_parallel;
};

struct ReportFlags {
  std::string profile;
  std::vector<std::string> devices = {"h100", "a100", "l4", "t4", "tpu-v5e", "xeon-8380"};
};

struct CheckFlags {
  std::string baseline;
  bool update = false;
  double slack_percent = 2;
  std::optional<double> time_slack_percent;
  std::optional<double> max_micros;
  std::optional<double> max_bytes;
  std::optional<double> max_flops;
  std::optional<double> max_nodes;
};

struct Flags {
  // The model and its step.
  std::string model;
  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  int64_t batch = 0;
  std::vector<std::string> fetches;
  std::vector<std::string> inits;
  std::vector<std::string> tags;
  std::string signature;
  std::string checkpoint;
  uint64_t seed = 0;
  const InMemory* in_memory = nullptr;  // Null on the command line.

  // The run config, and what was taken from it.
  bool tf_config = false;
  std::string run_config;
  std::vector<std::string> assumptions;

  // Rewriting.
  std::optional<std::string> passes;
  std::string config;
  bool fast_math = false;

  // Running.
  int threads = 0;
  std::optional<int> warmup;
  int steps = 0;
  std::optional<double> timeout;
  std::string device = "cpu";
  std::string executor;
  int64_t max_memory = 0;
  bool allow_reads = false;
  bool allow_writes = false;

  // Running elsewhere, and serve.
  std::string target;
  TlsFiles tls;
  std::string listen = "127.0.0.1:2222";
  std::string job = "local";
  ServerLimits server_limits;

  // Answers.
  bool json = false;
  std::string format = "text";
  std::string table;
  std::string output;
  int top = 15;
  std::string trace;
  std::string save_costs;

  // ab, verify and tune.
  std::string other_model;
  std::optional<std::string> a;
  std::optional<std::string> b;
  bool each = false;
  double tolerance = kDefaultTolerance;
  std::optional<double> budget;
  std::optional<double> max_slowdown_percent;

  ReportFlags report;
  CheckFlags check;

  // simulate, and the commands that take --simulate.
  bool simulate = false;
  SimulationFlags simulation;

  // optimize.
  bool freeze = false;
  bool measure = false;
  std::string explain;
  bool strip_unused = false;
  bool remove_training_nodes = false;
  bool remove_devices = false;
  std::vector<std::string> renames;
  std::vector<std::string> fixed_shapes;
  int weight_bits = 0;
};

}  // namespace grapnel
