// Keeps a command's outputs from replacing its inputs, or one another.
#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "tools/cli/flags.h"

namespace grapnel {

// Refuses a path that leads to a file that the flags name as an input, by whatever links.
Status CheckSparesInputs(const std::vector<std::string>& outputs, const Flags& flags);

// The same for all the outputs that the flags name. A command that `writes_model` may replace the
// model with a rewritten one.
Status CheckOutputFlags(const Flags& flags, bool writes_model);

}  // namespace grapnel
