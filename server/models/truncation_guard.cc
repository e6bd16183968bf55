#include "server/models/truncation_guard.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <mutex>

namespace grapnel {
namespace {

std::mutex mutex;
int guards = 0;
struct sigaction outer_action;

void MapZeros(int signal, siginfo_t* cause, void* /*context*/) {
  const auto page_bytes = static_cast<uintptr_t>(getpagesize());
  char* address = static_cast<char*>(cause->si_addr);
  if (cause->si_code == BUS_ADRERR &&
      mmap(address - reinterpret_cast<uintptr_t>(address) % page_bytes, page_bytes, PROT_READ,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
    return;
  }
  sigaction(signal, &outer_action, nullptr);
  raise(signal);
}

}  // namespace

TruncationGuard::TruncationGuard() {
  const std::lock_guard lock(mutex);
  struct sigaction action {};
  action.sa_sigaction = MapZeros;
  action.sa_flags = SA_SIGINFO;
  if (guards++ == 0) sigaction(SIGBUS, &action, &outer_action);
}

TruncationGuard::~TruncationGuard() {
  const std::lock_guard lock(mutex);
  if (--guards == 0) sigaction(SIGBUS, &outer_action, nullptr);
}

}  // namespace grapnel
