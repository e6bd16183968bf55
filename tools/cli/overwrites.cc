#include "tools/cli/overwrites.h"

#include <filesystem>

#include "absl/strings/str_split.h"
#include "formats/checkpoint.h"
#include "formats/files.h"
#include "formats/model_files.h"
#include "tools/cli/in_memory.h"

namespace grapnel {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

void Append(const Paths& more, Paths& paths) {
  paths.insert(paths.end(), more.begin(), more.end());
}

// Where a model of the bindings was loaded from; else the word itself.
std::string PathOfModel(const std::string& word, const Flags& flags) {
  if (!flags.in_memory || !flags.in_memory->models.contains(word)) return word;
  return flags.in_memory->models.at(word)->path;
}

Paths CheckpointsOf(const Flags& flags) {
  Paths prefixes;
  if (!flags.checkpoint.empty()) prefixes.push_back(FindCheckpoint(flags.checkpoint).value_or(""));
  if (flags.in_memory) {
    for (const auto& [word, model] : flags.in_memory->models) prefixes.push_back(model->checkpoint);
  }
  std::erase(prefixes, "");
  return prefixes;
}

// Files, and folders that stand for all that they hold.
Paths InputsOf(const Flags& flags) {
  Paths paths = {flags.config,  flags.run_config,    flags.report.profile, flags.tls.certificate,
                 flags.tls.key, flags.tls.authority, flags.device};
  Append(absl::StrSplit(flags.device, ','), paths);
  Append(flags.report.devices, paths);
  Append(flags.simulation.costs, paths);
  Append(flags.simulation.trips_from, paths);
  for (const std::string& input : flags.inputs) paths.push_back(input.substr(input.find('=') + 1));
  std::erase_if(paths, IsFolder);  // A device's name may happen to be a folder's.
  for (const std::string& model : {flags.model, flags.other_model}) {
    Append(PathsOfModel(PathOfModel(model, flags)), paths);
  }
  for (const std::string& prefix : CheckpointsOf(flags)) {
    Append(CheckpointFiles(prefix), paths);
    paths.push_back(JoinPath(FolderOf(prefix), "checkpoint"));
  }
  return paths;
}

bool IsOrHolds(const std::string& input, const std::string& file) {
  if (!IsFolder(input)) return IsSameFile(input, file);
  std::error_code error;
  for (fs::recursive_directory_iterator at(input, error), end; !error && at != end;
       at.increment(error)) {
    const bool is_linked_folder = IsFolder(at->path()) && at->is_symlink(error);
    if (is_linked_folder ? ResolvedPath(file).starts_with(ResolvedPath(at->path()) + "/")
                         : IsSameFile(at->path(), file)) {
      return true;
    }
  }
  return false;
}

Status CheckSpares(const Paths& outputs, const Paths& inputs) {
  for (const std::string& output : outputs) {
    // By its resolved path, since writing makes the folders that "missing/../model.pb" lacks.
    const std::string file = ResolvedPath(output);
    if (std::error_code error; !fs::is_regular_file(file, error)) continue;
    for (const std::string& input : inputs) {
      GN_REQUIRE(!IsOrHolds(input, file), output, ": writing there would replace ",
                 IsFolder(input) ? "a file of " : "", "the input ", input, "; name another output");
    }
  }
  return OkStatus();
}

}  // namespace

Status CheckSparesInputs(const Paths& outputs, const Flags& flags) {
  return CheckSpares(outputs, InputsOf(flags));
}

Status CheckOutputFlags(const Flags& flags, bool writes_model) {
  Paths outputs = {flags.output, flags.trace, flags.save_costs,
                   flags.check.update ? flags.check.baseline : ""};
  std::erase(outputs, "");
  if (outputs.empty()) return OkStatus();
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      GN_REQUIRE(ResolvedPath(outputs[i]) != ResolvedPath(outputs[j]) || IsPipeOrDevice(outputs[i]),
                 outputs[i], ": is named for two outputs");
    }
  }
  Paths inputs = InputsOf(flags);
  // A SavedModel's graph is replaced only as that: a bare graph there would break the folder.
  const std::string graph = GraphFileOf(PathOfModel(flags.model, flags)).value_or("");
  if (writes_model && (!IsSavedModelFile(graph) || IsSavedModelFile(flags.output))) {
    std::erase(inputs, graph);
  }
  return CheckSpares(outputs, inputs);
}

}  // namespace grapnel
