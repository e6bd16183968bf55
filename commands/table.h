// The one table of commands and their options.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "commands/command.h"

namespace grapnel::commands {

// In the order of a program's help.
std::vector<std::unique_ptr<Command>> AllCommands();
StatusOr<std::unique_ptr<Command>> MakeCommand(const std::string& name);

}  // namespace grapnel::commands
