#include "server/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace grapnel {
namespace {

Status CannotListen(const Address& address, const std::string& cause) {
  return Unavailable("cannot listen on ", address.ToString(), ": ", cause);
}

std::string LastError() { return std::system_category().message(errno); }

void SetOption(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof(value));
}

// The kernel then notices, within two minutes, a machine that has gone without a word. A client
// that is only paused still answers, which it would not to gRPC's own pings.
void ProbeWhenIdle(int socket) {
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPCNT, 6);
}

Address AddressOf(const sockaddr_storage& storage, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&storage), size, host.data(), host.size(),
              port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  Address address{host.data()};
  if (!absl::SimpleAtoi(port.data(), &address.port)) address.port = 0;
  return address;
}

// Leaves out what the system and gRPC spell differently: IPv4 in IPv6's form, and the zone.
std::string PeerKey(const Address& peer) {
  const absl::string_view host = absl::StripPrefix(peer.host, "::ffff:");
  return Str(host.substr(0, host.find('%')), " ", peer.port);
}

ino_t InodeOf(int descriptor) {
  struct stat facts {};
  return fstat(descriptor, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

}  // namespace

bool Connection::IsOpen() const { return inode != 0 && InodeOf(descriptor) == inode; }

StatusOr<std::unique_ptr<Listener>> Listener::Bind(Address address) {
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), Str(address.port).c_str(), &wanted, &found))
    return CannotListen(address, gai_strerror(error));
  const absl::Cleanup free = [found] { freeaddrinfo(found); };
  // Of a name's addresses, the one that most clients can reach.
  const addrinfo* chosen = found;
  while (chosen && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (!chosen) chosen = found;

  const int descriptor = socket(chosen->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (descriptor < 0) return CannotListen(address, LastError());
  std::unique_ptr<Listener> listener(new Listener(descriptor, address));
  SetOption(descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
  sockaddr_storage bound{};
  socklen_t size = sizeof(bound);
  if (bind(descriptor, chosen->ai_addr, chosen->ai_addrlen) != 0 ||
      getsockname(descriptor, reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    return CannotListen(address, LastError());
  }
  listener->address_.port = AddressOf(bound, size).port;
  return listener;
}

Listener::~Listener() { Stop(); }

Status Listener::Start(std::optional<int> max_connections, std::function<void(int)> adopt) {
  if (listen(socket_, SOMAXCONN) != 0) return CannotListen(address_, LastError());
  thread_ = std::thread(
      [this, max_connections, adopt = std::move(adopt)] { AcceptAll(max_connections, adopt); });
  return OkStatus();
}

void Listener::Stop() {
  if (socket_ < 0) return;
  shutdown(socket_, SHUT_RDWR);  // Makes accept fail with EINVAL.
  if (thread_.joinable()) thread_.join();
  close(std::exchange(socket_, -1));
}

void Listener::AcceptAll(std::optional<int> max_connections,
                         const std::function<void(int)>& adopt) {
  while (true) {
    sockaddr_storage peer{};
    socklen_t size = sizeof(peer);
    const int client =
        accept4(socket_, reinterpret_cast<sockaddr*>(&peer), &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (client < 0) {
      if (errno == EINVAL) return;
      // Out of descriptors or memory, most likely, which passes.
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    } else if (!max_connections ||
               Admit(PeerKey(AddressOf(peer, size)), client, *max_connections)) {
      SetOption(client, IPPROTO_TCP, TCP_NODELAY, 1);
      ProbeWhenIdle(client);
      adopt(client);
    } else {
      close(client);
    }
  }
}

bool Listener::Admit(const std::string& peer, int descriptor, int max_connections) {
  const std::lock_guard lock(mutex_);
  std::erase_if(connections_, [](const auto& entry) { return !entry.second.IsOpen(); });
  if (connections_.size() >= max_connections) return false;
  connections_[peer] = {descriptor, InodeOf(descriptor)};
  return true;
}

Connection Listener::Find(absl::string_view peer) const {
  const StatusOr<Address> address = Address::Parse(
      absl::StrReplaceAll(peer.substr(peer.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}}));
  if (!address.ok()) return {};
  const std::lock_guard lock(mutex_);
  const auto found = connections_.find(PeerKey(*address));
  return found == connections_.end() ? Connection() : found->second;
}

}  // namespace grapnel
