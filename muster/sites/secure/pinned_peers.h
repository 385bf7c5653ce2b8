// The other sites, as a site's owner has pinned them.
#pragma once

#include <memory>
#include <string>

#include "muster/privacy/support/masking/peers.h"
#include "muster/rpc/support/tls_support.h"

namespace muster::internal {

// Fails with INVALID_ARGUMENT, naming the file, unless it has PEM certificates, all of sites.
absl::Status CheckPeersFile(const std::string& path);

// Signs with the site's own key, and accepts the site itself and those in the file. A name may have
// several certificates. Only their public keys count, so renewing one needs no new pin.
absl::StatusOr<std::unique_ptr<const Peers>> ReadPinnedPeers(const std::string& path,
                                                             const std::string& own_name,
                                                             const TlsMaterial& tls);

}  // namespace muster::internal
