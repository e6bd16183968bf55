// The last resort of --timeout, for work inside a library or a driver that nothing can cancel.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "base/status.h"

namespace grapnel {

// While it lives, a thread watches the process's Deadlines.
class Watchdog {
 public:
  // `give_up` is called, on that thread, for work that goes on well past its deadline.
  explicit Watchdog(std::function<void(const Status&)> give_up);
  ~Watchdog();

 private:
  void Watch();

  const std::function<void(const Status&)> give_up_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool is_done_ = false;
  std::thread thread_;
};

}  // namespace grapnel
