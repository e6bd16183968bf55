// Ctrl-C, for a command that has something to say when it is stopped.
#pragma once

#include <csignal>

#include "base/interrupt.h"

namespace grapnel {

// While it lives, the first SIGINT is this thread's interrupt, and a second one does what it did
// before. At its end, one that came is raised again, so that a shell sees how the program ended.
class InterruptOnSignal {
 public:
  InterruptOnSignal();
  ~InterruptOnSignal();

 private:
  const InterruptScope scope_;
};

}  // namespace grapnel
