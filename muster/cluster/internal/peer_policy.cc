#include "muster/cluster/internal/peer_policy.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"

namespace muster::cluster::internal {

std::optional<PeerPolicy::Ip> PeerPolicy::ParseIp(const std::string& text) {
  const std::string six = text.find(':') == std::string::npos ? "::ffff:" + text : text;
  Ip ip{};
  return inet_pton(AF_INET6, six.c_str(), ip.data()) == 1 ? std::optional(ip) : std::nullopt;
}

absl::StatusOr<PeerPolicy> PeerPolicy::Parse(std::span<const std::string> entries) {
  PeerPolicy policy;
  for (const std::string& entry : entries) MUSTER_RETURN_IF_ERROR(policy.Add(entry));
  return policy;
}

absl::Status PeerPolicy::Add(const std::string& entry) {
  const size_t slash = entry.starts_with("unix:") ? std::string::npos : entry.find('/');
  const std::string host = entry.substr(0, slash);
  if (entry == "*") {
    any_host_ = true;
  } else if (const std::optional<Ip> ip = ParseIp(host)) {
    const int width = host.find(':') == std::string::npos ? 32 : 128;
    int bits = width;
    if (slash != std::string::npos &&
        (!absl::SimpleAtoi(entry.substr(slash + 1), &bits) || bits < 0 || bits > width)) {
      return InvalidArgument("the network ", Quote(entry), " needs from 0 to ", width, " bits");
    }
    networks_.push_back({*ip, bits + 128 - width});
  } else {
    const bool has_port = entry.find(':') != std::string::npos && !entry.ends_with(']');
    const absl::StatusOr<Address> address = Address::Parse(has_port ? entry : entry + ":0");
    if (!address.ok()) {
      return InvalidArgument("the peer ", Quote(entry),
                             " is none of HOST, HOST:PORT, NETWORK/BITS, unix:PATH and *");
    }
    addresses_.push_back(*address);
  }
  return absl::OkStatus();
}

bool PeerPolicy::InNetwork(const std::string& host) const {
  const std::optional<Ip> ip = ParseIp(host);
  return ip && std::ranges::any_of(networks_, [&](const Network& network) {
           for (int bit = 0; bit < network.bits; ++bit) {
             if ((((*ip)[bit / 8] ^ network.first[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
           }
           return true;
         });
}

absl::Status PeerPolicy::Check(const std::string& address) const {
  MUSTER_ASSIGN_OR_RETURN(const Address peer, Address::Parse(address));
  const bool listed = std::ranges::any_of(addresses_, [&](const Address& allowed) {
    return allowed.path == peer.path && absl::EqualsIgnoreCase(allowed.host, peer.host) &&
           (allowed.port == 0 || allowed.port == peer.port);
  });
  // A Unix socket can be any service of this machine, so it must be named.
  if (listed || (!peer.is_unix() && (any_host_ || peer.is_local() || InNetwork(peer.host)))) {
    return absl::OkStatus();
  }
  return Error(absl::StatusCode::kPermissionDenied, "a session may not have this worker dial ",
               Quote(address), ", which is neither a loopback address nor allowed by --peers");
}

}  // namespace muster::cluster::internal
