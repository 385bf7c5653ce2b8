// Which user of this machine is at the other end of a connection.
#pragma once

#include <sys/types.h>

#include "muster/rpc/support/address.h"

namespace muster::internal {

// For an accepted connection on loopback or on a Unix socket. Fails if the other end has closed its
// socket, or if the system does not tell.
absl::StatusOr<uid_t> PeerUser(const Socket& connection);

// Fails with FAILED_PRECONDITION if the system would not tell for connections to this socket.
absl::Status CheckPeerUsersAreKnown(const Socket& listener);

}  // namespace muster::internal
