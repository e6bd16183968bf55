#include "base/deadline.h"

#include <atomic>

#include "base/clock.h"

namespace grapnel {
namespace {

std::atomic<double> innermost_timeout_seconds = 0;
std::atomic<int64_t> innermost_start_nanos = 0;

// The timeout is 0 while the start changes, so that no reader pairs it with another's start.
void Publish(double timeout_seconds, int64_t start_nanos) {
  innermost_timeout_seconds.store(0, std::memory_order_release);
  innermost_start_nanos.store(start_nanos, std::memory_order_release);
  innermost_timeout_seconds.store(timeout_seconds, std::memory_order_release);
}

}  // namespace

Deadline::Deadline(double timeout_seconds, const Cancellation* parent)
    : cancellation_(timeout_seconds, parent),
      has_timeout_(timeout_seconds > 0),
      outer_timeout_seconds_(innermost_timeout_seconds),
      outer_start_nanos_(innermost_start_nanos) {
  if (has_timeout_) Publish(timeout_seconds, NowNanos());
}

Deadline::~Deadline() {
  if (has_timeout_) Publish(outer_timeout_seconds_, outer_start_nanos_);
}

double OverdueTimeout(double grace_seconds) {
  const int64_t start_nanos = innermost_start_nanos;
  const double timeout_seconds = innermost_timeout_seconds;
  const bool is_overdue = SecondsSince(start_nanos) > timeout_seconds + grace_seconds;
  return is_overdue && start_nanos == innermost_start_nanos ? timeout_seconds : 0;
}

}  // namespace grapnel
