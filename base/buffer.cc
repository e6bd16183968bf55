#include "base/buffer.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/control_group.h"
#include "base/kernel_scope.h"
#include "base/memory_charge.h"

namespace grapnel {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

int64_t DefaultMemoryLimit() {
  uint64_t limit = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const auto resource : {RLIMIT_DATA, RLIMIT_AS}) {
    rlimit bound;
    if (getrlimit(resource, &bound) == 0) limit = std::min<uint64_t>(limit, bound.rlim_cur);
  }
  if (const std::optional<int64_t> group = ReadControlGroupLimits().memory_bytes) {
    limit = std::min<uint64_t>(limit, *group);
  }
  return static_cast<int64_t>(limit / 4 * 3);  // The rest is for graphs, stacks and libraries.
}

std::atomic<int64_t>& Limit() {
  static std::atomic<int64_t> limit = DefaultMemoryLimit();
  return limit;
}

std::atomic<int64_t> bytes_in_use = 0;

class HeapBuffer final : public Buffer {
 public:
  HeapBuffer(void* data, size_t size) : Buffer(data, size) {}
  ~HeapBuffer() override {
    std::free(data_);
    bytes_in_use -= static_cast<int64_t>(size_);
  }
};

class Heap final : public Allocator {
 public:
  Buffer* Allocate(size_t bytes) override {
    const auto size = static_cast<int64_t>(bytes);
    if (size < 0 || !ReserveMemory(size)) return nullptr;
    const bool huge = bytes >= kHugePage;
    void* data = nullptr;
    if (posix_memalign(&data, huge ? kHugePage : kBufferAlignment, std::max<size_t>(bytes, 1))) {
      ReleaseMemory(size);
      return nullptr;
    }
    // Streaming weights through small pages is bound by TLB misses.
    if (huge) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
    const KernelScope::Entry uncounted(nullptr);  // A refusal now would lose `data`.
    return new HeapBuffer(data, bytes);
  }
};

}  // namespace

Allocator& HeapAllocator() {
  static Heap heap;
  return heap;
}

void SetMemoryLimit(int64_t bytes) { Limit() = bytes; }
int64_t MemoryLimit() { return Limit(); }
int64_t MemoryInUse() { return bytes_in_use; }

bool ReserveMemory(int64_t bytes) {
  const int64_t limit = MemoryLimit();
  if (bytes > limit) return false;
  if (bytes_in_use.fetch_add(bytes) <= limit - bytes) return true;
  ReleaseMemory(bytes);
  return false;
}

void ReleaseMemory(int64_t bytes) {
  if (bytes != 0) bytes_in_use -= bytes;
}

Status MemoryCharge::Set(int64_t bytes) {
  const int64_t growth = bytes - std::exchange(bytes_, bytes);
  Status status;
  if (growth > 0 && growth > MemoryLimit() - MemoryInUse()) status = OutOfMemory(growth);
  bytes_in_use += growth;
  return status;
}

Status OutOfMemory(int64_t bytes) {
  return ResourceExhausted("out of memory for ", bytes, " bytes, with ", MemoryInUse(),
                           " in use and a limit of ", MemoryLimit(), " (--max-memory)");
}

}  // namespace grapnel
