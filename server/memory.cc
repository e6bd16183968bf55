#include "server/memory.h"

#include <malloc.h>
#include <unistd.h>

#include <fstream>

#include "base/buffer.h"

namespace grapnel {

int64_t ResidentBytes() {
  int64_t total = 0;
  int64_t resident = 0;
  int64_t file_backed = 0;
  std::ifstream("/proc/self/statm") >> total >> resident >> file_backed;
  return (resident - file_backed) * sysconf(_SC_PAGESIZE);
}

Status CheckRoomFor(int64_t bytes) {
  if (ResidentBytes() + bytes <= MemoryLimit()) return OkStatus();
  ReturnFreedMemory();
  const int64_t resident = ResidentBytes();
  if (resident + bytes <= MemoryLimit()) return OkStatus();
  return ResourceExhausted("the server holds ", resident, " bytes, and has no room for ", bytes,
                           " more under its limit of ", MemoryLimit(), " (`max_memory`)");
}

void ReturnFreedMemory() { malloc_trim(0); }

}  // namespace grapnel
