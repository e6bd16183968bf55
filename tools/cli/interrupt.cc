#include "tools/cli/interrupt.h"

namespace grapnel {
namespace {

Cancellation interrupt;
struct sigaction before;

void OnSignal(int) {
  interrupt.Cancel();
  sigaction(SIGINT, &before, nullptr);
}

}  // namespace

InterruptOnSignal::InterruptOnSignal() : scope_(&interrupt) {
  sigaction(SIGINT, nullptr, &before);
  if (before.sa_handler == SIG_IGN) return;
  struct sigaction action = {};
  action.sa_handler = OnSignal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
}

InterruptOnSignal::~InterruptOnSignal() {
  sigaction(SIGINT, &before, nullptr);
  if (!interrupt.Check().ok()) std::raise(SIGINT);
}

}  // namespace grapnel
