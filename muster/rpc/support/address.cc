#include "muster/rpc/support/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstring>
#include <system_error>
#include <utility>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";

absl::Status LastError() { return absl::UnavailableError(std::generic_category().message(errno)); }

Socket Open(const SocketAddress& address) {
  return Socket(socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
}

}  // namespace

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  const auto refuse = [&](std::string_view why) {
    return InvalidArgument("the address ", Quote(text), " ", why);
  };
  if (text.starts_with(kUnixPrefix)) {
    std::string_view path = text.substr(kUnixPrefix.size());
    if (path.starts_with("///")) path.remove_prefix(2);
    if (path.empty() || path.size() >= sizeof(sockaddr_un::sun_path)) {
      return refuse("needs a path of 1 to 107 bytes");
    }
    if (path.find_first_of("?#%,") != std::string_view::npos) {
      return refuse("has one of ? # % and , in its path");
    }
    return Address{.path = std::string(path)};
  }
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return refuse("is neither HOST:PORT nor unix:PATH");
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto allowed = [&](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || (bracketed && c == ':');
  };
  if (host.empty() || !std::ranges::all_of(host, allowed)) return refuse("has no valid host");
  uint16_t port = 0;
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data() + colon + 1, last, port);
  if (error != std::errc() || end != last) return refuse("has no port from 0 to 65535");
  return Address{.host = std::string(host), .port = port};
}

bool Address::is_local() const {
  if (is_unix() || host == "localhost") return true;
  in_addr four{};
  in6_addr six{};
  if (inet_pton(AF_INET, host.c_str(), &four) == 1) {
    return ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return inet_pton(AF_INET6, host.c_str(), &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
}

std::string Address::ToString() const {
  if (is_unix()) return Concat(kUnixPrefix, path);
  return host.find(':') == std::string::npos ? Concat(host, ":", port)
                                             : Concat("[", host, "]:", port);
}

absl::Status CheckExposure(const Address& address, bool mutual_tls, bool insecure) {
  if (address.is_local() || mutual_tls || insecure) return absl::OkStatus();
  return InvalidArgument("other machines can reach ", address,
                         ", so it needs mutual TLS (--tls-client-ca) or --insecure");
}

// IPv4 and IPv6 keep the port at the same place.
constexpr size_t kPortOffset = offsetof(sockaddr_in, sin_port);
static_assert(kPortOffset == offsetof(sockaddr_in6, sin6_port));

int SocketAddress::port() const {
  in_port_t port = 0;
  std::memcpy(&port, reinterpret_cast<const char*>(&storage) + kPortOffset, sizeof(port));
  return ntohs(port);
}

void SocketAddress::set_port(int port) {
  const in_port_t big_endian = htons(static_cast<uint16_t>(port));
  std::memcpy(reinterpret_cast<char*>(&storage) + kPortOffset, &big_endian, sizeof(big_endian));
}

bool SocketAddress::operator==(const SocketAddress& other) const {
  return size == other.size && std::memcmp(get(), other.get(), size) == 0;
}

absl::StatusOr<std::vector<SocketAddress>> Resolve(const Address& address) {
  std::vector<SocketAddress> all;
  const auto add = [&](const void* found, socklen_t size) {
    std::memcpy(&all.emplace_back().storage, found, size);
    all.back().size = size;
  };
  if (address.is_unix()) {
    sockaddr_un local{.sun_family = AF_UNIX};
    address.path.copy(local.sun_path, sizeof(local.sun_path) - 1);
    add(&local, sizeof(local));
    return all;
  }
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = getaddrinfo(address.host.c_str(), Concat(address.port).c_str(), &hints, &first);
  if (error != 0) return absl::UnavailableError(gai_strerror(error));
  for (const addrinfo* found = first; found != nullptr; found = found->ai_next) {
    add(found->ai_addr, found->ai_addrlen);
  }
  freeaddrinfo(first);
  return all;
}

absl::StatusOr<Socket> Socket::Connect(const Address& address, absl::Duration timeout) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<SocketAddress> resolved, Resolve(address));
  const timeval limit = absl::ToTimeval(timeout);
  absl::Status failure = absl::UnavailableError("the host has no address");
  for (const SocketAddress& target : resolved) {
    Socket opened = Open(target);
    setsockopt(opened.descriptor(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    setsockopt(opened.descriptor(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
    if (connect(opened.descriptor(), target.get(), target.size) == 0) return opened;
    failure = LastError();
  }
  return failure;
}

Socket::Socket(Socket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}

SocketAddress Socket::OwnAddress() const {
  SocketAddress own{.size = sizeof(sockaddr_storage)};
  getsockname(descriptor_, own.get(), &own.size);
  return own;
}

void Socket::SetOption(int level, int name, int value) const {
  setsockopt(descriptor_, level, name, &value, sizeof(value));
}

int Socket::Release() { return std::exchange(descriptor_, -1); }

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace muster::internal
