// gRPC does not say when a connection ends, and TensorFlow's client renews no lease. So whether its
// process still lives is read from this process's own sockets.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace muster::cluster::internal {

class OpenConnections {
 public:
  // Looks at each open descriptor, and so may take a while.
  static OpenConnections Now();

  // `peer` is as ServerCall::peer gives it. False wherever it cannot be told, as for a Unix socket.
  bool HasEnded(std::string_view peer) const;

 private:
  std::optional<std::set<std::string, std::less<>>> peers_;  // Each is "IP:PORT".
};

}  // namespace muster::cluster::internal
