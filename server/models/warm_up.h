// Readies a version's plans before it takes a request, and finds out whether it can serve.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "server/models/loaded_version.h"
#include "server/models/served_signature.h"

namespace grapnel {

// An error stands for a signature that cannot run.
using ServedSignatures = std::map<std::string, StatusOr<std::unique_ptr<ServedSignature>>>;

// Runs the requests that the SavedModel in `folder` carries, and generated inputs for the
// signatures that those leave out. It changes no state, and stops at this thread's interrupt.
//
// It fails where one of the model's own requests does; where the default signature, or every one,
// cannot run whatever it is fed; and where a signature fails on inputs that its namesake among
// `replaced` takes.
Status WarmUp(const std::string& folder, const ServedSignatures& signatures,
              const ServedSignatures& replaced, const ServingLog& log);

}  // namespace grapnel
