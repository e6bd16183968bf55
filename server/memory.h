// The process's memory, of which graphs, messages and strings escape the tensors' own limit.
#pragma once

#include "base/status.h"

namespace grapnel {

// Without the pages of mapped files.
int64_t ResidentBytes();

// ResourceExhausted where `bytes` more would put the resident memory over the memory limit.
Status CheckRoomFor(int64_t bytes);

// Gives the system back what has been freed.
void ReturnFreedMemory();

}  // namespace grapnel
