#include "server/models/asset_copies.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/readable_files.h"
#include "formats/files.h"
#include "graph/checked_names.h"
#include "optimizers/state_access.h"
#include "server/memory.h"

namespace grapnel {
namespace {

bool ReadsFilesInSteps(const Model& model) {
  std::vector<std::string> outputs;
  for (const auto& [name, signature] : model.signatures) {
    for (const SignatureTensor& output : signature.outputs) outputs.push_back(output.name);
  }
  bool reads = false;
  ForEachNodeRun(model.module, NodesUpstreamOf(model.module.graph, outputs),
                 [&](NodeRef run) { reads |= run.node().Is("ReadFile"_op); });
  return reads;
}

}  // namespace

AssetCopies::~AssetCopies() {
  for (const int descriptor : descriptors_) close(descriptor);
}

Status AssetCopies::Adopt(Model& model) {
  if (model.assets.empty() || !ReadsFilesInSteps(model)) return OkStatus();
  ReadableFiles readable = *model.module.readable_files;
  for (Asset& asset : model.assets) {
    // What is wrong with one that is not copied is for the op that opens it to say.
    const StatusOr<std::string> path = readable.Resolve(asset.path);
    const StatusOr<MappedFile> file = path.ok() ? MappedFile::OpenRegular(*path) : path.status();
    if (!file.ok()) continue;
    GN_RETURN_IF_ERROR(CheckRoomFor(std::ssize(file->bytes())));
    const int descriptor = memfd_create("asset", MFD_CLOEXEC);
    if (descriptor < 0) return FileError(LastError(), "copy", asset.path);
    descriptors_.push_back(descriptor);
    GN_RETURN_IF_ERROR(WithContext(WriteBytes(descriptor, file->bytes()), asset.path));
    asset.path = Str("/proc/self/fd/", descriptor);
    readable.AllowFile(asset.path);
  }
  model.module.readable_files = std::make_shared<ReadableFiles>(std::move(readable));
  return OkStatus();
}

}  // namespace grapnel
