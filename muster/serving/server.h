// Serves named functions to other processes, and gathers their single calls into batches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/service/server.h"
#include "muster/serving/binding.h"
#include "muster/serving/shared.h"
#include "muster/serving/signature.h"

namespace muster::serving {

// Serves muster.v1.FunctionService, Muster's status, gRPC's health checks and its reflection. All
// methods are safe on any thread.
class Server {
 public:
  struct Stats {
    size_t waiting_calls = 0;  // For their batches to fill.
    size_t running_calls = 0;
    uint64_t finished_runs = 0;  // Of a batch, or of a call on its own.
  };

  // Each address is "HOST:PORT" or "unix:PATH". They take the place of `options.address`, and the
  // options about sessions do not apply. Start checks both.
  explicit Server(std::vector<std::string> addresses, ServerOptions options = {});

  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // Shuts down, and waits for the cancelled functions to return; so none of them may destroy it.
  ~Server();

  // Binding fails with INVALID_ARGUMENT for a bad signature or option, with ALREADY_EXISTS for a
  // name that is taken, and with FAILED_PRECONDITION while the server is running. A signature's
  // text is as Signature::Parse reads it.

  // A C++ function. A result that does not fit the signature fails its call.
  absl::Status Bind(std::string_view name, const Signature& signature, Callable function,
                    const BindOptions& options = {});
  absl::Status Bind(std::string_view name, std::string_view signature, Callable function,
                    const BindOptions& options = {});

  // The graph that `body` builds. The result's type comes from the body, and must fit the
  // signature's if that has one. If it changes shared state and has a `max_wait`, the body is built
  // a second time, for an unknown leading size. It is not called after this returns.
  absl::Status BindGraph(std::string_view name, const Signature& signature, const GraphBody& body,
                         const BindOptions& options = {});
  absl::Status BindGraph(std::string_view name, std::string_view signature, const GraphBody& body,
                         const BindOptions& options = {});

  // A typed computation that was built or loaded, federated or not. If its parameter is a tuple,
  // each element is an argument. Fails with UNIMPLEMENTED for an unknown op.
  absl::Status Bind(std::string_view name, const Computation& computation,
                    const BindOptions& options = {});

  // State to share with the functions. A variable keeps the type of `initial`, and the shapes of a
  // queue's element must be known. Both fail with ALREADY_EXISTS for a name that is taken.
  absl::StatusOr<SharedVariable> AddVariable(std::string_view name, Value initial);
  absl::StatusOr<SharedQueue> AddQueue(std::string_view name, const Type& element,
                                       int64_t capacity);

  // The function service, for a gRPC server of your own (AddService, in muster/service/grpc.h). It
  // answers from Start to Shutdown, and otherwise fails calls with "server closed". Once it has
  // one, this server needs no address. Fails with FAILED_PRECONDITION while the server is running,
  // and with INVALID_ARGUMENT for the options `tls` and `own_user_only`, which would not guard it.
  absl::StatusOr<std::shared_ptr<RpcService>> MakeService();

  // Listens on all the addresses, or on none. Fails with INVALID_ARGUMENT for a bad address or
  // option, with UNAVAILABLE if it cannot listen, and with FAILED_PRECONDITION if it is running or
  // has no function.
  absl::Status Start();

  // Fails every call with UNAVAILABLE, cancels their work, and stops listening. It blocks for up to
  // a second while clients hear of it, but does not wait for the functions. The server may then be
  // started again, with the same ports, functions and state.
  void Shutdown();

  // Where clients reach it, with the ports that it took when it first started.
  std::vector<std::string> addresses() const;

  // Sorted by name.
  std::vector<FunctionInfo> functions() const;

  Stats stats() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace muster::serving
