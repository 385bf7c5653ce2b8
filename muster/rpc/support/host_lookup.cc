#include "muster/rpc/support/host_lookup.h"

#include <netdb.h>

#include <array>
#include <memory>

namespace muster::internal {
namespace {

std::set<std::string> LookUp(const std::string& host, int family, int flags = 0) {
  const addrinfo hints{.ai_flags = flags, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &list) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);
  std::set<std::string> found;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      found.insert(text.data());
    }
  }
  return found;
}

}  // namespace

bool HasName(const Address& address) {
  return !address.is_unix() && address.host != "localhost" &&
         LookUp(address.host, AF_UNSPEC, AI_NUMERICHOST).empty();
}

std::set<std::string> LookUpHosts(const std::string& name) {
  std::set<std::string> hosts = LookUp(name, AF_INET);
  return hosts.empty() ? LookUp(name, AF_INET6) : hosts;
}

}  // namespace muster::internal
