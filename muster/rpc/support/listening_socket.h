#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <vector>

#include "muster/rpc/support/address.h"

namespace muster::internal {

// The sockets that listen on one address. A host name can stand for several IP addresses, which
// then share one port. Destroying it closes them, and removes a Unix socket's file.
class ListeningSockets {
 public:
  // Fails with UNAVAILABLE, naming the system's error. The sockets do not block.
  static absl::StatusOr<std::unique_ptr<ListeningSockets>> Open(const Address& address);

  ListeningSockets() = default;
  ListeningSockets(const ListeningSockets&) = delete;
  ListeningSockets& operator=(const ListeningSockets&) = delete;
  ~ListeningSockets();

  // With the port that it took.
  const Address& address() const { return address_; }
  const std::vector<Socket>& sockets() const { return sockets_; }

 private:
  absl::Status OpenUnix();
  absl::Status OpenTcp();

  Address address_;
  std::vector<Socket> sockets_;
  std::filesystem::path file_;  // Absolute, since the process may change its working folder.
  ino_t file_inode_ = 0;
};

}  // namespace muster::internal
