#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "muster/rpc/support/address.h"

namespace muster::internal {

// Serves one page over HTTP, to at most 32 connections at once; a further one ends the oldest.
// prometheus-cpp has a server of its own, but Debian builds that without IPv6.
class PageServer {
 public:
  struct Page {
    std::string path;
    std::string content_type;
    std::function<std::string()> render;  // Called on the server's thread, for each request.
  };

  // Fails with UNAVAILABLE if it cannot listen.
  static absl::StatusOr<std::unique_ptr<PageServer>> Start(const Address& address, Page page);

  // Closes the connections, and waits for `render`.
  virtual ~PageServer() = default;

  // With the port that it took.
  virtual Address address() const = 0;
};

}  // namespace muster::internal
