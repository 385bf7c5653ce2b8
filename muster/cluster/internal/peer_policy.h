#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "muster/cluster/internal/lower_layers.h"
#include "muster/rpc/support/address.h"

namespace muster::cluster::internal {

// Whom a worker dials at a session's word: loopback addresses, and what WorkerOptions::peers lists.
class PeerPolicy {
 public:
  static absl::StatusOr<PeerPolicy> Parse(std::span<const std::string> entries);

  // Fails with PERMISSION_DENIED, or with INVALID_ARGUMENT for what is no address.
  absl::Status Check(const std::string& address) const;

 private:
  // An IPv4 address is mapped into IPv6.
  using Ip = std::array<uint8_t, 16>;
  struct Network {
    Ip first;
    int bits;
  };

  static std::optional<Ip> ParseIp(const std::string& text);
  absl::Status Add(const std::string& entry);
  bool InNetwork(const std::string& host) const;

  bool any_host_ = false;
  std::vector<Address> addresses_;  // Port 0 stands for any.
  std::vector<Network> networks_;
};

}  // namespace muster::cluster::internal
