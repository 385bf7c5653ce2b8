// Calls the functions of a Server in another process.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "muster/base/cancellation.h"
#include "muster/base/pending.h"
#include "muster/service/tls.h"
#include "muster/serving/signature.h"
#include "muster/values/value.h"

namespace muster {
struct GrpcChannel;
}  // namespace muster

namespace muster::serving {
namespace internal {
class CallStream;
}  // namespace internal

struct ClientOptions {
  std::optional<TlsOptions> tls;

  // How long Connect keeps trying, for a server that has yet to start.
  absl::Duration wait_for_server = absl::ZeroDuration();

  // How long an address that does not answer takes to fail. One that refuses fails at once.
  absl::Duration connect_timeout = absl::Milliseconds(1500);

  // The server is pinged after this much silence, and is given up if the answer takes as long
  // again.
  absl::Duration keepalive = absl::Seconds(10);

  // With this many calls unanswered, a further one fails with RESOURCE_EXHAUSTED.
  size_t max_pending_calls = 65'536;
};

// All its calls share one stream, and it has no thread of its own. All methods are safe on any
// thread.
class Client {
 public:
  // Blocks until it has learned the server's functions. `address` is one "HOST:PORT" or
  // "unix:PATH". Fails with INVALID_ARGUMENT for anything else, and with UNAVAILABLE if no server
  // answers there.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(std::string_view address,
                                                         const ClientOptions& options = {});

  // The same, on a channel of your own (muster/service/grpc.h). Fails with INVALID_ARGUMENT for the
  // option `tls`.
  static absl::StatusOr<std::unique_ptr<Client>> Connect(const GrpcChannel& channel,
                                                         const ClientOptions& options = {});

  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // Its unanswered calls fail with CANCELLED.
  ~Client();

  // Sorted by name, as the server listed them when the client last connected.
  std::vector<FunctionInfo> functions() const;

  // Fails with NOT_FOUND, listing the known names.
  absl::StatusOr<FunctionInfo> Find(std::string_view name) const;

  // Blocks for the function's result, which is the empty tuple if it returns nothing. Cancelling
  // gives the token's status at once, and withdraws the call. While the server is down, calls fail
  // with UNAVAILABLE, "server closed"; once it is back they work again. No call ever runs twice.
  absl::StatusOr<Value> Call(std::string_view name, std::vector<Value> arguments = {},
                             const CancelToken& cancel = {}) const;

  // The same, without blocking. Calls may run in any order. The result arrives on a network thread,
  // so what follows it must not block.
  Pending<Value> CallAsync(std::string_view name, std::vector<Value> arguments = {},
                           const CancelToken& cancel = {}) const;

 private:
  explicit Client(std::shared_ptr<internal::CallStream> stream);
  std::shared_ptr<internal::CallStream> stream_;
};

}  // namespace muster::serving
