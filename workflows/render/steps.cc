// Steps that were run, measured or simulated.
#include <algorithm>
#include <map>

#include "formats/files.h"
#include "workflows/render/parts.h"
#include "workflows/render/requests.h"
#include "workflows/render/sweeps.h"
#include "workflows/run.h"
#include "workflows/simulate.h"

namespace grapnel::workflows {
namespace {

constexpr size_t kLiveTensorsShown = 5;

struct OpTime {
  std::string op;
  int nodes = 0;
  double micros = 0;
};

std::vector<OpTime> TimesByOp(const std::vector<NodeCost>& nodes) {
  std::map<std::string, OpTime> by_op;
  for (const NodeCost& node : nodes) {
    OpTime& cost = by_op.try_emplace(node.op, OpTime{node.op}).first->second;
    ++cost.nodes;
    cost.micros += node.micros;
  }
  std::vector<OpTime> costs;
  for (const auto& [op, cost] : by_op) costs.push_back(cost);
  std::ranges::stable_sort(costs, std::greater(), &OpTime::micros);
  return costs;
}

// The step's time and memory, and its costliest op types and nodes. The text has the user's names
// for them, and the JSON those of the graph that ran.
void AddMeasurement(const Measurement& measurement, const std::vector<Origin>& origins, size_t top,
                    Answer& answer) {
  const Interval& step = measurement.step_micros;
  answer.json["step_time_us"] = {{"median", step.estimate}, {"low", step.low}, {"high", step.high}};
  answer.json["peak_memory_bytes"] = measurement.peak_memory_bytes;
  answer.text += Lines("Step time    ", FormatMicros(step.estimate), " (", FormatMicros(step.low),
                       " to ", FormatMicros(step.high), ")\nPeak memory  ",
                       FormatBytes(static_cast<double>(measurement.peak_memory_bytes)), "\n");
  if (measurement.requests) AddRequestTimes(*measurement.requests, answer);

  double total = 0;
  for (const NodeCost& node : measurement.nodes) total += node.micros;
  Table ops({">time", ">share", ">nodes", "op type"});
  std::vector<NodeCost> as_written = measurement.nodes;
  for (size_t i = 0; i < as_written.size(); ++i) as_written[i].op = origins[i].op;
  const std::vector<OpTime> times = TimesByOp(as_written);
  for (const OpTime& op : absl::MakeSpan(times).subspan(0, top)) {
    ops.Add({FormatMicros(op.micros), FormatShare(op.micros, total), Str(op.nodes), op.op});
  }
  Json& op_list = answer.json["ops"] = Json::array();
  for (const OpTime& op : TimesByOp(measurement.nodes)) {
    op_list.push_back({{"op", op.op}, {"nodes", op.nodes}, {"time_us", op.micros}});
  }
  Table nodes({">time", ">share", ">output", "op type", "node"});
  Json& node_list = answer.json["nodes"] = Json::array();
  for (const NodeCost& node : measurement.nodes) {
    const Origin& origin = origins[node_list.size()];
    if (node_list.size() < top) {
      const std::string fused =
          origin.fused.empty() ? "" : Str(" and ", origin.fused.size(), " more");
      nodes.Add({FormatMicros(node.micros), FormatShare(node.micros, total),
                 FormatBytes(static_cast<double>(node.output_bytes)), origin.op,
                 origin.label + fused});
    }
    Json& entry = node_list.emplace_back();
    entry["name"] = node.name;
    entry["op"] = node.op;
    entry["device"] = node.device;
    entry["time_us"] = node.micros;
    entry["output_bytes"] = node.output_bytes;
    entry["label"] = origin.label;
  }
  answer.text += ops.ToLines() + nodes.ToLines();
}

void AddGpuStep(const GpuStep& step, size_t top, Answer& answer) {
  std::map<std::string, double> by_kind;
  Json& launch_list = answer.json["launch_list"] = Json::array();
  for (const auto& [node, kind, count] : step.launches) {
    by_kind[kind] += count;
    launch_list.push_back({{"node", node}, {"kind", kind}, {"count", count}});
  }
  Table kinds({">launches", "kernel"});
  for (const auto& [kind, count] : by_kind) kinds.Add({Str(SaturatedCount(count)), kind});

  std::map<std::pair<std::string, std::string>, int> by_reason;
  Json& cpu_list = answer.json["on_cpu"] = Json::array();
  for (const auto& [node, op, reason] : step.on_cpu) {
    ++by_reason[{op, reason}];
    cpu_list.push_back({{"node", node}, {"op", op}, {"reason", reason}});
  }
  std::vector<std::pair<std::pair<std::string, std::string>, int>> commonest(by_reason.begin(),
                                                                             by_reason.end());
  std::ranges::stable_sort(commonest, std::greater(), [](const auto& row) { return row.second; });
  Table on_cpu({">on the CPU", "op type", "because"});
  for (const auto& [why, count] : absl::MakeSpan(commonest).subspan(0, top))
    on_cpu.Add({Str(count), why.first, why.second});
  answer.text += kinds.ToLines() + on_cpu.ToLines();
}

void AddDevicesAndLoops(const Simulation& simulation, Answer& answer) {
  const Prediction& prediction = simulation.prediction;
  Table devices({"device", ">busy", ">peak memory", ">of"});
  Table live({">live at the peak", "device", "tensor"});
  Json& device_list = answer.json["devices"] = Json::array();
  for (const Prediction::DeviceUse& device : prediction.devices) {
    if (device.memory.bytes == 0 && device.busy_micros == 0) continue;
    const auto bytes = [&](double count) {
      return device.memory.bytes > 0 ? FormatBytes(count) : "";
    };
    devices.Add({device.name, FormatShare(device.busy_micros, prediction.micros),
                 bytes(device.memory.bytes), bytes(device.capacity_bytes)});
    Json tensors = Json::array();
    for (const MemoryPeak::Live& tensor : device.memory.largest) {
      if (tensors.size() < kLiveTensorsShown) {
        live.Add({FormatBytes(tensor.bytes), device.name, tensor.name});
      }
      tensors.push_back({{"name", tensor.name}, {"bytes", SaturatedCount(tensor.bytes)}});
    }
    device_list.push_back({{"name", device.name},
                           {"busy_us", device.busy_micros},
                           {"peak_memory_bytes", SaturatedCount(device.memory.bytes)},
                           {"persistent_bytes", SaturatedCount(device.memory.persistent_bytes)},
                           {"live_at_peak", tensors}});
  }
  Table loops({">trips", "", "loop"});
  Json& loop_list = answer.json["loops"] = Json::array();
  for (const Workload::Loop& loop : simulation.loops) {
    loops.Add({Str(loop.trips), loop.is_guess ? "guessed" : "known", loop.name});
    loop_list.push_back({{"name", loop.name}, {"trips", loop.trips}, {"guessed", loop.is_guess}});
  }
  answer.text += devices.ToLines() + live.ToLines() + loops.ToLines();
}

}  // namespace

Answer Render(const RunResult& result, const RenderOptions& options) {
  Answer answer = BeginAnswer(result.assumptions, result.runtime, options);
  Json& outputs = answer.json["outputs"] = Json::array();
  Table table({"output", "value", result.out.empty() ? "" : "file"});
  for (const auto& [name, value, file] : result.outputs) {
    outputs.push_back({{"name", name},
                       {"file", file.empty() ? Json() : Json(file)},
                       {"dtype", Str(value.dtype())},
                       {"shape", std::vector(value.shape().begin(), value.shape().end())}});
    table.Add({name, value.ToString(6).substr(0, 200), file});
  }
  if (result.requests) answer.json["requests"] = ToJson(*result.requests);
  for (const WrittenRequest& request : result.written) {
    Json files = Json::array();
    for (const RunOutput& output : request.outputs) {
      if (!output.file.empty()) files.push_back({{"name", output.name}, {"file", output.file}});
    }
    answer.json["requests"]["written"].push_back({{"name", request.name}, {"outputs", files}});
  }
  if (!result.requests || result.requests->total == 1) {
    answer.text += Lines("Ran one step in ", FormatMicros(result.micros), ".\n", table.ToLines());
    return answer;
  }
  answer.text += Lines("Ran ", RequestsInWords(*result.requests), ", in ",
                       FormatMicros(result.micros), ". The first gave:\n", table.ToLines());
  if (!result.out.empty()) {
    answer.text += Lines("\nEach request's outputs are in ", JoinPath(result.out, "1"), " to ",
                         JoinPath(result.out, Str(result.requests->total)), ".\n");
  }
  return answer;
}

Answer Render(const MeasureResult& result, const RenderOptions& options) {
  Answer answer = BeginAnswer(result.assumptions, result.measurement.runtime, options);
  const std::optional<int64_t>& threads = result.threads;
  answer.json["steps"] = result.measurement.timed_steps;
  answer.json["threads"] = threads ? Json(*threads) : Json();
  if (!threads) answer.json["target"] = result.target;
  answer.text +=
      Lines("The median of ", result.measurement.timed_steps, " steps on ",
            threads ? Str(*threads, threads == 1 ? " thread" : " threads")
                    : Str(result.target.empty() ? "a server" : result.target, " and back"),
            ", with its 95% interval:\n");
  AddMeasurement(result.measurement, result.origins, options.top, answer);
  if (result.is_folded) {
    answer.text += Lines("\nThe passes folded the whole step into constants; ",
                         options.wording.Prose("`passes=none`"), " times its ops.\n");
  }
  return answer;
}

Answer Render(const SimulateResult& result, const RenderOptions& options) {
  const Simulation& simulation = result.simulation;
  const Prediction& prediction = simulation.prediction;
  Answer answer = BeginAnswer(result.assumptions, options);
  AddRuntimeKeys(result.measurement.runtime, "", answer.json);
  answer.json.update(Outline(simulation));
  answer.text +=
      Lines("Predicted for ", simulation.device,
            simulation.fitted_to.empty() ? ", from its data sheet alone" : ", fitted to ",
            simulation.fitted_to, ":\nRuntime      ", result.measurement.runtime.ToString(),
            "\nBound by     ", NameOf(prediction.bound), "\nGuessed      ",
            FormatShare(prediction.guessed_share, 1), " of the nodes' time\n");
  if (simulation.gpu) answer.text += Lines("Launches     ", simulation.gpu->CountLaunches(), "\n");
  if (simulation.replicas > 1) {
    answer.text += Lines("Gradients    ", FormatBytes(prediction.gradient_bytes), " from each of ",
                         simulation.replicas, " replicas\n");
  }
  AddMeasurement(result.measurement, result.origins, options.top, answer);
  if (simulation.gpu) AddGpuStep(*simulation.gpu, options.top, answer);
  AddDevicesAndLoops(simulation, answer);
  return answer;
}

Answer Render(const CalibrateResult& result, const RenderOptions&) {
  const Calibration& calibration = result.calibration;
  const proto::DeviceProfile& profile = calibration.profile;
  const bool is_gpu = profile.type() == proto::DeviceProfile::GPU;
  const bool is_written = !result.output.empty();
  Answer answer;
  const double gflops = profile.arithmetic(0).vector_gflops();
  const double bandwidth = profile.memory().gigabytes_per_second();
  answer.json = {{"file", is_written ? Json(AbsolutePath(result.output)) : Json()},
                 {"threads", profile.cores()},
                 {"gflops", gflops},
                 {"memory_gigabytes_per_second", bandwidth},
                 {"graphs", calibration.graphs},
                 {"kernels", calibration.kernels},
                 {"error", profile.error()}};
  if (!is_gpu) answer.json["drift"] = profile.drift();
  AddRuntimeKeys(calibration.runtime, "", answer.json);
  answer.text =
      Lines(is_written ? Str("Wrote ", result.output, ": ") : "", profile.name(), " with ",
            profile.cores(), is_gpu ? " multiprocessors" : " threads", ", fitted to ",
            profile.fitted_to(), ".\nArithmetic  up to ", gflops, " GFLOP/s\nMemory      ",
            bandwidth, " GB/s\nError       ", FormatShare(profile.error(), 1),
            " or less on nine in ten held-out graphs", is_gpu ? "\n" : ", with the drift\n");
  if (!is_gpu) {
    answer.text += Lines("Drift       ", FormatShare(profile.drift(), 1),
                         " or less nine times in ten, in arithmetic or in passing data between "
                         "cores\nRuntime     ",
                         calibration.runtime.ToString(), "\n");
  }
  return answer;
}

}  // namespace grapnel::workflows
