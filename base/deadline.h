// A time limit on one phase of a command: the passes, the init ops or a step.
#pragma once

#include <cstdint>

#include "base/cancellation.h"
#include "base/interrupt.h"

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
  bool has_timeout_;
  double outer_timeout_seconds_;
  int64_t outer_start_nanos_;
};

// A Deadline that is also its thread's interrupt, for work that is handed no Cancellation.
class ThreadDeadline {
 public:
  explicit ThreadDeadline(double timeout_seconds)
      : deadline_(timeout_seconds), interrupt_(&deadline_.cancellation()) {}

 private:
  const Deadline deadline_;
  const InterruptScope interrupt_;
};

// The timeout of the innermost Deadline where it passed over `grace_seconds` ago; else 0. It means
// something only in a process where one thread makes all the Deadlines, as a command's does.
double OverdueTimeout(double grace_seconds);

}  // namespace grapnel
