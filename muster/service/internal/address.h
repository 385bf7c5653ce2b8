#pragma once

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

// The addresses to listen on for this one. Fails with UNAVAILABLE, naming the cause, if one of them
// is taken or is not this machine's.
absl::StatusOr<std::vector<Address>> ListeningAddresses(const Address& address);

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

 private:
  int descriptor_;
};

}  // namespace muster::internal
