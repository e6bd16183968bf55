// Where an output grows, hidden, until it is whole.
#pragma once

#include <string>
#include <vector>

#include "base/status.h"

namespace grapnel {

class Staging {
 public:
  // In `folder`, since renaming is atomic only within one file system.
  explicit Staging(const std::string& folder);
  // Removes what is left at `path()`, and the folders that it made if they are still empty.
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  // Makes the missing folders above `path()`.
  Status MakeParents();
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::vector<std::string> made_folders_;  // Innermost first.
};

// For a program's `main`. A signal that would end the process, such as Ctrl-C's, then waits for
// each Staging to go, and meanwhile CheckWritingGoesOn fails.
void CleanUpStagingOnSignals();
// An error after such a signal, or this thread's interrupt.
Status CheckWritingGoesOn();

// Gives `fresh` the mode, access list and, as far as this user may, owners of `old`, if that
// exists.
Status KeepPermissions(const std::string& old, const std::string& fresh);

}  // namespace grapnel
