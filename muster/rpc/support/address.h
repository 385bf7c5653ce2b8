#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace muster::internal {

// "HOST:PORT", with an IPv6 host in brackets, or "unix:PATH".
struct Address {
  static absl::StatusOr<Address> Parse(std::string_view text);

  bool is_unix() const { return !path.empty(); }
  // Whether only this machine can reach it.
  bool is_local() const;
  std::string ToString() const;

  std::string host;
  int port = 0;
  std::string path;
};

// Refuses an address that other machines can reach, unless drivers must prove who they are.
absl::Status CheckExposure(const Address& address, bool mutual_tls, bool insecure);

// An address as the system's calls take it.
struct SocketAddress {
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  // These two are only for IPv4 and IPv6.
  int port() const;
  void set_port(int port);
  bool operator==(const SocketAddress& other) const;

  sockaddr_storage storage{};
  socklen_t size = 0;
};

// Blocks, for a host name. Fails with UNAVAILABLE.
absl::StatusOr<std::vector<SocketAddress>> Resolve(const Address& address);

// A socket that closes itself.
class Socket {
 public:
  // Blocks. `timeout` bounds the connection, and each later read and write.
  static absl::StatusOr<Socket> Connect(const Address& address, absl::Duration timeout);

  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  Socket(Socket&& other) noexcept;
  Socket& operator=(Socket&& other) = delete;
  ~Socket();

  int descriptor() const { return descriptor_; }
  SocketAddress OwnAddress() const;

  // Does nothing if this kind of socket lacks the option.
  void SetOption(int level, int name, int value) const;

  // Gives the descriptor, which the caller must then close.
  int Release();

 private:
  int descriptor_;
};

}  // namespace muster::internal
