#pragma once

#include <cstddef>
#include <vector>

#include "muster/rpc/support/transport.h"
#include "muster/service/server.h"

namespace muster {

// A subclass keeps the state behind the methods, and frees it when the server has let go.
class RpcService {
 public:
  RpcService() = default;
  RpcService(const RpcService&) = delete;
  RpcService& operator=(const RpcService&) = delete;
  virtual ~RpcService() = default;

  virtual std::vector<internal::Service> services() = 0;

  // The most calls in flight, on a server that has no limit of Muster's own.
  virtual size_t max_calls() const { return ServerOptions().max_calls; }

  // Called when the server stops, before it ends the calls that are left. It may block.
  virtual void Stop() {}
};

}  // namespace muster
