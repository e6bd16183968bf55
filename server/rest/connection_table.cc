#include "server/rest/connection_table.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <system_error>

namespace grapnel {
namespace {

// Less, and a busy client's connection could be closed between two of its requests.
constexpr double kSecondsBeforeEviction = 1;
// Work that ends sooner is answered even to a client that has closed its sending side.
constexpr std::chrono::duration<double> kSupervisionPeriod(0.05);

}  // namespace

double HttpConnection::SecondsWaiting() const {
  const int64_t turn = turn_nanos_;
  return turn < 0 ? SecondsSince(-turn) : -1;
}

double HttpConnection::SecondsWorking() const {
  const int64_t turn = turn_nanos_;
  return turn > 0 ? SecondsSince(turn) : -1;
}

void HttpConnection::HangUp() {
  is_hung_up_ = true;
  cancellation_.Cancel();
  shutdown(descriptor_, SHUT_RDWR);
}

ConnectionTable::ConnectionTable(int max_connections, std::function<void(HttpConnection&)> serve)
    : max_connections_(max_connections),
      serve_(std::move(serve)),
      supervisor_(&ConnectionTable::Supervise, this) {}

ConnectionTable::~ConnectionTable() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
    for (HttpConnection& connection : connections_) connection.HangUp();
    changed_.notify_one();
  }
  supervisor_.join();
}

// The caller holds the mutex.
bool ConnectionTable::MakeRoom(bool among_spares, int limit, double least_seconds_waiting) {
  int count = 0;
  HttpConnection* slowest = nullptr;
  double longest = least_seconds_waiting;
  for (HttpConnection& connection : connections_) {
    if (connection.is_hung_up_ || connection.is_spare() != among_spares) continue;
    ++count;
    if (const double seconds = connection.SecondsWaiting(); seconds > longest) {
      longest = seconds;
      slowest = &connection;
    }
  }
  if (count < limit) return true;
  if (slowest) slowest->HangUp();
  return slowest != nullptr;
}

void ConnectionTable::Adopt(int descriptor) {
  const std::lock_guard lock(mutex_);
  const bool is_spare = !MakeRoom(/*among_spares=*/false, max_connections_, kSecondsBeforeEviction);
  if (is_spare && !MakeRoom(/*among_spares=*/true, kSpareConnections, 0)) {
    close(descriptor);
    return;
  }
  const auto connection = connections_.emplace(connections_.end(), descriptor, is_spare);
  try {
    connection->thread_ = std::thread(&ConnectionTable::Serve, this, connection);
  } catch (const std::system_error&) {
    connections_.erase(connection);
    close(descriptor);
  }
  if (connections_.size() == 1) changed_.notify_one();
}

void ConnectionTable::Serve(Connections::iterator connection) {
  serve_(*connection);
  // Closed under the mutex, so that no one hangs up on a descriptor that has been reused.
  const std::lock_guard lock(mutex_);
  close(connection->descriptor());
  ended_.push_back(std::move(connection->thread_));
  connections_.erase(connection);
  changed_.notify_one();
}

// The caller holds the mutex.
void ConnectionTable::CancelAbandonedWork() {
  for (HttpConnection& connection : connections_) {
    pollfd entry{connection.descriptor(), POLLRDHUP};
    if (connection.SecondsWorking() > kSupervisionPeriod.count() && poll(&entry, 1, 0) > 0)
      connection.cancellation_.Cancel();
  }
}

void ConnectionTable::Supervise() {
  std::unique_lock lock(mutex_);
  while (true) {
    for (std::thread& thread : std::exchange(ended_, {})) thread.join();
    if (!connections_.empty()) {
      CancelAbandonedWork();
      changed_.wait_for(lock, kSupervisionPeriod);
    } else if (is_closing_) {
      return;
    } else {
      changed_.wait(lock);
    }
  }
}

}  // namespace grapnel
