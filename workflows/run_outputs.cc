#include "workflows/run_outputs.h"

#include <set>

#include "absl/strings/ascii.h"
#include "clusters/tensorflow/child_process.h"
#include "formats/files.h"
#include "formats/npy.h"

namespace grapnel::workflows {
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

}  // namespace

std::vector<OutputFile> RunOutputFiles::FilesFor(const std::string& subfolder,
                                                 std::vector<RunOutput>& outputs) const {
  std::set<std::string> taken;
  std::vector<OutputFile> files;
  for (RunOutput& output : outputs) {
    if (IsObject(output.value.dtype())) continue;
    files.push_back(
        {JoinPath(subfolder, FileNameFor(output.name, taken)),
         [value = output.value](const std::string& path) { return WriteNpy(path, value); }});
    output.file = AbsolutePath(JoinPath(folder_, files.back().name));
  }
  return files;
}

void RunOutputFiles::Add(std::vector<RunOutput>& outputs) {
  for (OutputFile& file : FilesFor("", outputs)) files_.push_back(std::move(file));
}

Status RunOutputFiles::AddWithin(const std::string& subfolder, std::vector<RunOutput>& outputs) {
  if (!waiting_) {
    GN_ASSIGN_OR_RETURN(waiting_, TemporaryFolder::Create());
  }
  files_.push_back({subfolder});
  for (const OutputFile& file : FilesFor(subfolder, outputs)) {
    const std::string path = JoinPath(waiting_->path(), Str(files_.size()));
    GN_RETURN_IF_ERROR(file.write(path));
    files_.push_back(CopyOf(path, file.name));
  }
  for (RunOutput& output : outputs) output.value.Reset();
  return OkStatus();
}

Status RunOutputFiles::Write(const InputFiles& inputs) const {
  if (files_.empty()) return MakeFolders(folder_);
  std::vector<std::string> paths;
  for (const OutputFile& file : files_) paths.push_back(JoinPath(folder_, file.name));
  GN_RETURN_IF_ERROR(inputs.CheckSparedBy(paths));
  return WriteFilesTogether(folder_, files_);
}

}  // namespace grapnel::workflows
