// The server's socket. Accepting outside gRPC binds exactly the address given, and shows when a
// client's connection has gone.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "session/remote/address.h"

namespace grapnel {

// A socket that gRPC owns. It is known by its inode, since descriptors are reused.
struct Connection {
  bool IsOpen() const;
  friend bool operator==(const Connection&, const Connection&) = default;

  int descriptor = -1;
  ino_t inode = 0;
};

// Start and Stop are for one thread at a time; Find is thread-safe.
class Listener {
 public:
  static StatusOr<std::unique_ptr<Listener>> Bind(Address address);
  ~Listener();

  // With the port that was bound.
  const Address& address() const { return address_; }
  // `adopt` takes over each new socket. A client beyond `max_connections` is hung up on. Without
  // that limit, no record is kept of connections, and Find knows none.
  Status Start(std::optional<int> max_connections, std::function<void(int descriptor)> adopt);
  // Frees the port. Accepted connections stay.
  void Stop();

  // `peer` is as gRPC names it: "ipv4:127.0.0.1:40000". An unknown one is closed.
  Connection Find(absl::string_view peer) const;

 private:
  Listener(int socket, Address address) : socket_(socket), address_(std::move(address)) {}

  void AcceptAll(std::optional<int> max_connections, const std::function<void(int)>& adopt);
  bool Admit(const std::string& peer, int descriptor, int max_connections);

  int socket_;
  Address address_;
  std::thread thread_;
  mutable std::mutex mutex_;
  std::map<std::string, Connection> connections_;  // By PeerKey.
};

}  // namespace grapnel
