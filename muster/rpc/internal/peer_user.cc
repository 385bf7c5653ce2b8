#include "muster/rpc/internal/peer_user.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

absl::Status SystemError(int error) {
  return absl::UnavailableError(std::generic_category().message(error));
}

void CopyIp(const SocketAddress& address, void* out) {
  if (address.storage.ss_family == AF_INET) {
    std::memcpy(out, &reinterpret_cast<const sockaddr_in*>(address.get())->sin_addr, 4);
  } else {
    std::memcpy(out, &reinterpret_cast<const sockaddr_in6*>(address.get())->sin6_addr, 16);
  }
}

// Asks the kernel about the TCP socket with these two ends, as `ss` does: see sock_diag(7). If no
// connected socket has them, the kernel describes the one that listens on `own`.
absl::StatusOr<inet_diag_msg> DescribeTcpSocket(const SocketAddress& own,
                                                const SocketAddress& other) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header.nlmsg_len = sizeof(request);
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = own.storage.ss_family;
  request.body.sdiag_protocol = IPPROTO_TCP;
  request.body.idiag_states = ~0U;
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = htons(own.port());
  id.idiag_dport = htons(other.port());
  CopyIp(own, id.idiag_src);
  CopyIp(other, id.idiag_dst);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

  struct {
    nlmsghdr header;
    union {
      inet_diag_msg description;
      nlmsgerr failure;
    };
  } reply{};
  // The kernel answers before `send` returns. The attributes after the description are cut off.
  const Socket kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (kernel.descriptor() < 0 || send(kernel.descriptor(), &request, sizeof(request), 0) < 0 ||
      recv(kernel.descriptor(), &reply, sizeof(reply), MSG_DONTWAIT) < 0) {
    return SystemError(errno);
  }
  if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) return SystemError(-reply.failure.error);
  return reply.description;
}

}  // namespace

absl::StatusOr<uid_t> PeerUser(const Socket& connection) {
  const SocketAddress here = connection.OwnAddress();
  if (here.storage.ss_family == AF_UNIX) {
    ucred peer{};
    socklen_t size = sizeof(peer);
    if (getsockopt(connection.descriptor(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
      return SystemError(errno);
    }
    return peer.uid;
  }
  SocketAddress there{.size = sizeof(sockaddr_storage)};
  if (getpeername(connection.descriptor(), there.get(), &there.size) != 0) {
    return SystemError(errno);
  }
  MUSTER_ASSIGN_OR_RETURN(const inet_diag_msg peer, DescribeTcpSocket(there, here));
  // A socket that its process has closed has no inode, and the kernel may then call it root's.
  if (peer.idiag_inode == 0 || peer.idiag_state == TCP_LISTEN) return SystemError(ENOTCONN);
  return peer.idiag_uid;
}

absl::Status CheckPeerUsersAreKnown(const Socket& listener) {
  const SocketAddress own = listener.OwnAddress();
  if (own.storage.ss_family == AF_UNIX) return absl::OkStatus();
  const SocketAddress nobody{.storage = {.ss_family = own.storage.ss_family}};
  const absl::Status status = DescribeTcpSocket(own, nobody).status();
  if (status.ok()) return status;
  return FailedPrecondition(
      "this server admits only its own user, but the system does not tell whose a TCP connection "
      "is (sock_diag: ",
      status.message(), "); listen on unix:PATH, or use mutual TLS or --insecure");
}

}  // namespace muster::internal
