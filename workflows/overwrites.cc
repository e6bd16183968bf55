#include "workflows/overwrites.h"

#include <filesystem>
#include <set>

#include "formats/checkpoint.h"
#include "formats/files.h"
#include "formats/model_files.h"
#include "formats/npz.h"
#include "workflows/setup.h"

namespace grapnel::workflows {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

InputFiles::InputFiles(const Scenario& scenario) {
  const ClusterOptions& cluster = scenario.cluster;
  Add({scenario.runtime.config_file, cluster.run_config, cluster.tls.certificate, cluster.tls.key,
       cluster.tls.authority, cluster.device});
  Add(cluster.simulator.costs);
  Add(cluster.simulator.trips_from);
  for (const InputFile& input : scenario.step.input_files) Add({input.path});
  const std::string& data = scenario.step.data;
  if (data != kNoData) Add(ListNpzFiles(data).value_or(std::vector{data}));
  AddModel(scenario.model);
}

void InputFiles::Add(const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    if (!IsFolder(file)) paths_.push_back(file);  // A device's name may happen to be a folder's.
  }
}

void InputFiles::AddModel(const ModelSource& model) {
  for (const std::string& path : PathsOfModel(model.stored_path())) paths_.push_back(path);
  std::string prefix = model.loaded ? model.loaded->checkpoint : "";
  if (!model.checkpoint.empty()) prefix = FindCheckpoint(model.checkpoint).value_or("");
  if (prefix.empty()) return;
  for (const std::string& path : CheckpointFiles(prefix)) paths_.push_back(path);
  paths_.push_back(JoinPath(FolderOf(prefix), "checkpoint"));
}

void InputFiles::AllowRewriting(const ModelSource& model, const std::string& output) {
  // A SavedModel's graph is replaced only as that: a bare graph there would break the folder.
  const std::string graph = GraphFileOf(model.stored_path()).value_or("");
  if (!IsSavedModelFile(graph) || IsSavedModelFile(output)) std::erase(paths_, graph);
}

Status InputFiles::CheckSparedBy(std::vector<std::string> outputs) const {
  std::erase(outputs, "");
  std::set<std::string> files;
  for (const std::string& output : outputs) {
    // By its resolved path, since writing makes the folders that "missing/../model.pb" lacks.
    const std::string file = ResolvedPath(output);
    GN_REQUIRE(files.insert(file).second || IsPipeOrDevice(output), output,
               ": is named for two outputs");
    if (std::error_code error; !fs::is_regular_file(file, error)) continue;
    for (const std::string& input : paths_) {
      GN_REQUIRE(!IsOrHolds(input, file), output, ": writing there would replace ",
                 IsFolder(input) ? "a file of " : "", "the input ", input, "; name another output");
    }
  }
  return OkStatus();
}

}  // namespace grapnel::workflows
