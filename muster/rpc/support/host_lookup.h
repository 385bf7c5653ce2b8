// Names that stand for several servers, as those of Kubernetes's headless services do.
#pragma once

#include <set>
#include <string>

#include "muster/rpc/support/address.h"

namespace muster::internal {

// Whether the host is a name other than "localhost".
bool HasName(const Address& address);

// The name's IPv4 addresses, or else its IPv6 ones. None if it does not resolve. Blocks.
std::set<std::string> LookUpHosts(const std::string& name);

}  // namespace muster::internal
