#include "muster/service/remote.h"

#include <utility>

#include "muster/service/grpc.h"
#include "muster/service/internal/driver_sessions.h"
#include "muster/service/support/connect_options.h"

namespace muster {
namespace {

std::shared_ptr<Executor> MakeExecutor(const internal::ConnectOptions& connect,
                                       const RemoteOptions& options,
                                       const Cardinalities& cardinalities) {
  return internal::MakeSessionExecutor([=] {
    internal::Link link{internal::Connection::Make(connect), connect.Name()};
    if (options.mode == RemoteMode::kStreaming) {
      return OpenStreamingSession(std::move(link), cardinalities);
    }
    return OpenUnarySession(std::move(link), cardinalities,
                            options.mode == RemoteMode::kTff
                                ? internal::MakeTffProtocol(options.tff_dialect)
                                : internal::MakeMusterProtocol());
  });
}

std::shared_ptr<ExecutorFactory> MakeFactory(const internal::ConnectOptions& connect,
                                             const RemoteOptions& options) {
  return MakeExecutorFactory([connect, options](const Cardinalities& cardinalities) {
    return MakeExecutor(connect, options, cardinalities);
  });
}

}  // namespace

absl::StatusOr<std::shared_ptr<Executor>> MakeRemoteExecutor(const std::string& address,
                                                             const RemoteOptions& options,
                                                             const Cardinalities& cardinalities) {
  MUSTER_ASSIGN_OR_RETURN(const auto connect, internal::ToConnectOptions(address, options));
  return MakeExecutor(connect, options, cardinalities);
}

absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeRemoteExecutorFactory(
    const std::string& address, const RemoteOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const auto connect, internal::ToConnectOptions(address, options));
  return MakeFactory(connect, options);
}

absl::StatusOr<std::shared_ptr<Executor>> MakeRemoteExecutor(const GrpcChannel& channel,
                                                             const RemoteOptions& options,
                                                             const Cardinalities& cardinalities) {
  MUSTER_ASSIGN_OR_RETURN(const auto connect, internal::ToConnectOptions(channel, options));
  return MakeExecutor(connect, options, cardinalities);
}

absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeRemoteExecutorFactory(
    const GrpcChannel& channel, const RemoteOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const auto connect, internal::ToConnectOptions(channel, options));
  return MakeFactory(connect, options);
}

}  // namespace muster
