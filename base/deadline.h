// A time limit on one phase of a command: the passes, the init ops or a step.
#pragma once

#include <cstdint>

#include "base/cancellation.h"

namespace grapnel {

// A Cancellation with a timeout, which `OverdueTimeout` sees from other threads.
class Deadline {
 public:
  explicit Deadline(double timeout_seconds, const Cancellation* parent = nullptr);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline();

  const Cancellation& cancellation() const { return cancellation_; }

 private:
  Cancellation cancellation_;
  double outer_timeout_seconds_;
  int64_t outer_start_nanos_;
};

// The timeout of the innermost Deadline where it passed over `grace_seconds` ago; else 0. It means
// something only in a process where one thread makes all the Deadlines, as a command's does.
double OverdueTimeout(double grace_seconds);

}  // namespace grapnel
