// `run` and `measure`.
#include <set>

#include "absl/strings/ascii.h"
#include "formats/files.h"
#include "formats/npy.h"
#include "formats/output_files.h"
#include "tools/cli/answers.h"
#include "tools/cli/display.h"
#include "tools/cli/overwrites.h"
#include "tools/cli/setup.h"

namespace grapnel {
namespace {

// A name from a model must not choose a path, nor two outputs share one.
std::string FileNameFor(const std::string& tensor, std::set<std::string>& taken) {
  constexpr size_t kLongest = 200;
  std::string stem = tensor.substr(0, kLongest);
  for (char& c : stem) c = absl::ascii_isalnum(c) ? c : '_';
  std::string name = stem;
  for (int i = 2; !taken.insert(absl::AsciiStrToLower(name)).second; ++i) name = Str(stem, "-", i);
  return name + ".npy";
}

// What was assumed may be why a node refuses its inputs, and then a flag is the cure.
Status WithAssumptions(const Status& status, const BuiltItem& built) {
  const bool is_refusal = absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status);
  if (!is_refusal || built.assumptions.empty()) return status;
  return ErrorInLines(status.code(),
                      Lines(MessageOf(status), "\n", BeginAnswer(built).text,
                            "If the model needs something else, say so with --input NAME=FILE.npy, "
                            "--shape NAME=SIZES, --fetch NAME or --init NAME."));
}

StatusOr<StepResult> RunOnce(Cluster& cluster, const GrapplerItem& item) {
  GN_RETURN_IF_ERROR(cluster.Initialize(item));
  GN_RETURN_IF_ERROR(cluster.Prepare(item.module, item.feeds, item.fetches));
  return cluster.Step(nullptr);
}

Status WriteOutputs(const std::vector<OutputFile>& files, const Flags& flags) {
  if (files.empty()) return MakeFolders(flags.output);
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const OutputFile& file : files) paths.push_back(JoinPath(flags.output, file.name));
  GN_RETURN_IF_ERROR(CheckSparesInputs(paths, flags));
  return WriteFilesTogether(flags.output, files);
}

}  // namespace

StatusOr<Answer> RunCommand(const Flags& flags) {
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<Cluster> cluster, MakeCluster(flags));
  GN_ASSIGN_OR_RETURN(const Subject subject, LoadSubject(flags.model, flags));
  cluster->SetNumWarmupSteps(flags.warmup.value_or(0));
  cluster->DisableDetailedStats(true);
  const StatusOr<StepResult> step = RunOnce(*cluster, subject.built.item);
  GN_RETURN_IF_ERROR(WithAssumptions(step.status(), subject.built));

  Answer answer = BeginAnswer(subject.built);
  answer.text += Lines("Ran one step in ", FormatMicros(step->micros), ".\n");
  Json& outputs = answer.json["outputs"] = Json::array();
  Table table({"output", "value", flags.output.empty() ? "" : "file"});
  std::set<std::string> taken;
  std::vector<OutputFile> files;
  for (size_t i = 0; i < step->outputs.size(); ++i) {
    const Tensor& value = step->outputs[i];
    if (!value.valid()) continue;
    const std::string& name = subject.built.fetch_labels[i];
    std::string file;
    if (!flags.output.empty() && !IsObject(value.dtype())) {
      files.push_back({FileNameFor(name, taken),
                       [&value](const std::string& path) { return WriteNpy(path, value); }});
      file = AbsolutePath(JoinPath(flags.output, files.back().name));
    }
    answer.outputs.push_back(value);
    outputs.push_back({{"name", name},
                       {"file", file.empty() ? Json() : Json(file)},
                       {"dtype", Str(value.dtype())},
                       {"shape", std::vector(value.shape().begin(), value.shape().end())}});
    table.Add({name, value.ToString(6).substr(0, 200), file});
  }
  if (!flags.output.empty()) GN_RETURN_IF_ERROR(WriteOutputs(files, flags));
  answer.text += table.ToLines();
  return answer;
}

StatusOr<Answer> MeasureCommand(const Flags& flags) {
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<Cluster> cluster, MakeCluster(flags));
  GN_ASSIGN_OR_RETURN(const Subject subject, LoadSubject(flags.model, flags));
  const StatusOr<Measurement> measurement =
      Measure(*cluster, subject.built.item, {.steps = flags.steps, .progress = ShowProgress});
  GN_RETURN_IF_ERROR(WithAssumptions(measurement.status(), subject.built));

  Answer answer = BeginAnswer(subject.built);
  const int64_t threads = cluster->GetDevices().begin()->second.num_cores();
  answer.json["steps"] = measurement->timed_steps;
  const bool is_remote = !flags.target.empty();
  answer.json["threads"] = is_remote ? Json() : Json(threads);
  if (is_remote) answer.json["target"] = flags.target;
  answer.text += Lines(
      "The median of ", measurement->timed_steps, " steps on ",
      is_remote ? flags.target + " and back" : Str(threads, threads == 1 ? " thread" : " threads"),
      ", with its 95% interval:\n");
  GN_RETURN_IF_ERROR(AddMeasurement(*measurement, flags, answer));
  if (cluster->optimize_report().rewrites > 0 &&
      std::ranges::all_of(measurement->nodes,
                          [](const NodeCost& node) { return node.op == "Const"; })) {
    answer.text +=
        "\nThe passes folded the whole step into constants; --passes none times its ops.\n";
  }
  return answer;
}

}  // namespace grapnel
