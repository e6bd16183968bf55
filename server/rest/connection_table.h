// An HTTP server's connections, each with a thread, and who gives way when there are too many.
#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "base/cancellation.h"
#include "base/clock.h"

namespace grapnel {

class HttpConnection {
 public:
  HttpConnection(int descriptor, bool is_spare) : descriptor_(descriptor), is_spare_(is_spare) {}

  int descriptor() const { return descriptor_; }
  // Whether it is beyond the limit, and let in only so that health checks are answered.
  bool is_spare() const { return is_spare_; }
  // Fires when the client goes while the server works for it, and when the server hangs up.
  const Cancellation& cancellation() const { return cancellation_; }

  // Its thread says whose turn it is.
  void BeginWaiting() { turn_nanos_ = -NowNanos(); }
  void BeginWorking() { turn_nanos_ = NowNanos(); }

 private:
  friend class ConnectionTable;

  // Each is negative during the other's turn.
  double SecondsWaiting() const;
  double SecondsWorking() const;
  void HangUp();

  const int descriptor_;
  const bool is_spare_;
  Cancellation cancellation_;
  // When the turn began; negated where it is the client's.
  std::atomic<int64_t> turn_nanos_ = -NowNanos();
  bool is_hung_up_ = false;
  std::thread thread_;
};

// Thread-safe. When it is full, the connection that has kept the server waiting longest, for over a
// second, makes room for a new one. So slow and idle clients shut no one out.
class ConnectionTable {
 public:
  static constexpr int kSpareConnections = 32;

  // `serve` runs on each connection's thread, and leaves the socket open.
  ConnectionTable(int max_connections, std::function<void(HttpConnection&)> serve);
  // Hangs up on all, and waits for their threads.
  ~ConnectionTable();

  // Takes over a connected socket.
  void Adopt(int descriptor);

 private:
  using Connections = std::list<HttpConnection>;

  bool MakeRoom(bool among_spares, int limit, double least_seconds_waiting);
  void Serve(Connections::iterator connection);
  void Supervise();
  void CancelAbandonedWork();

  const int max_connections_;
  const std::function<void(HttpConnection&)> serve_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_closing_ = false;
  Connections connections_;
  std::vector<std::thread> ended_;
  std::thread supervisor_;
};

}  // namespace grapnel
