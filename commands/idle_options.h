// An option that is given, but cannot take effect, is named in the answer.
#pragma once

#include "commands/command.h"

namespace grapnel::commands {

// Says when each of a defined command's shared options is idle, and makes its answer list those
// that are, with any that the command itself has marked with Option::IdleWhen.
void NameIdleOptions(Command& command);

}  // namespace grapnel::commands
