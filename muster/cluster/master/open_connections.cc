#include "muster/cluster/master/open_connections.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "muster/base/text.h"

namespace muster::cluster::internal {
namespace {

// Without brackets, and with an IPv4 address as itself though it came to an IPv6 socket.
std::string Plain(std::string_view peer) {
  return absl::StrReplaceAll(
      ToAbsl(peer),
      {{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}, {"%25", "%"}, {"::ffff:", ""}});
}

std::optional<std::string> PeerOf(int descriptor) {
  sockaddr_storage storage{};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getpeername(descriptor, address, &size) != 0 ||
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return std::nullopt;
  }
  return Plain(Concat(host.data(), ":", port.data()));
}

}  // namespace

OpenConnections OpenConnections::Now() {
  std::set<std::string, std::less<>> peers;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end;
       !error && entry != end; entry.increment(error)) {
    int descriptor = 0;
    if (!absl::SimpleAtoi(entry->path().filename().string(), &descriptor)) continue;
    if (std::optional<std::string> peer = PeerOf(descriptor)) peers.insert(*std::move(peer));
  }
  OpenConnections connections;
  if (!error) connections.peers_ = std::move(peers);
  return connections;
}

bool OpenConnections::HasEnded(std::string_view peer) const {
  if (!peers_ || !(peer.starts_with("ipv4:") || peer.starts_with("ipv6:"))) return false;
  return !peers_->contains(Plain(peer.substr(peer.find(':') + 1)));
}

}  // namespace muster::cluster::internal
