// The .npy files of a run, which appear together or not at all.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/output_files.h"
#include "workflows/overwrites.h"
#include "workflows/run.h"

namespace grapnel {

class TemporaryFolder;

namespace workflows {

class RunOutputFiles {
 public:
  explicit RunOutputFiles(std::string folder) : folder_(std::move(folder)) {}

  // Both set each output's `file`.
  void Add(std::vector<RunOutput>& outputs);
  // In a subfolder. The values wait on disk, and are taken out of `outputs`.
  Status AddWithin(const std::string& subfolder, std::vector<RunOutput>& outputs);

  Status Write(const InputFiles& inputs) const;

 private:
  std::vector<OutputFile> FilesFor(const std::string& subfolder,
                                   std::vector<RunOutput>& outputs) const;

  const std::string folder_;
  std::vector<OutputFile> files_;
  std::shared_ptr<const TemporaryFolder> waiting_;
};

}  // namespace workflows
}  // namespace grapnel
