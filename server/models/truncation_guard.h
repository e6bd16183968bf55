#pragma once

namespace grapnel {

// Models are read through memory maps, and a file that is cut short meanwhile, as copying over it
// does, would end the process with SIGBUS. While a guard lives, on any thread, the lost part reads
// as zeros instead. Its holder must then see that the file has changed, and drop what it read.
class TruncationGuard {
 public:
  TruncationGuard();
  TruncationGuard(const TruncationGuard&) = delete;
  TruncationGuard& operator=(const TruncationGuard&) = delete;
  ~TruncationGuard();
};

}  // namespace grapnel
