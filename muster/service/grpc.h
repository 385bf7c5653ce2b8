// Joins Muster to a gRPC server or channel of your own, with your credentials and interceptors.
// This is the only public header that names gRPC's types. Link with the gRPC that Muster was built
// with.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "muster/executors/pool.h"
#include "muster/service/remote.h"
#include "muster/service/server.h"

namespace grpc {
class Channel;
class ServerBuilder;
}  // namespace grpc

namespace muster {

// Each Add function is called before BuildAndStart, and adds a completion queue with from one to
// four threads. The server that is built owns what was added. Its Shutdown, or its destructor,
// fails Muster's calls with UNAVAILABLE and cancels their work. Give Shutdown a deadline all the
// same: gRPC 1.51 may wait for ever for a call that arrives just then. BuildAndStart gives null if
// one service was added twice.
//
// Muster then admits whoever your server does, and an admitted driver may read what the executors
// can read. No health checks or reflection are added. The one setting that changes is that clients
// may ping once a second during a call, unless you have set
// GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS yourself.

// muster.v1.ExecutorService, whose sessions get their executors from the factory. Of the options,
// `address`, `insecure`, `keepalive` and `max_message_bytes` do not apply. Fails with
// INVALID_ARGUMENT for a bad option, and for `tls` or `own_user_only`, which Muster cannot enforce
// on your server.
absl::Status AddExecutorService(grpc::ServerBuilder& builder,
                                std::shared_ptr<ExecutorFactory> factory,
                                const ServerOptions& options = {});

// TFF's ExecutorGroup, likewise. TFF's client sends each value as one message, so raise the
// builder's limit with SetMaxReceiveMessageSize.
absl::Status AddTffService(grpc::ServerBuilder& builder, std::shared_ptr<ExecutorFactory> factory,
                           const ServerOptions& options = {});

// The service of a function server (serving::Server::MakeService), or of a cluster's worker
// (cluster::MakeWorkerService).
absl::Status AddService(grpc::ServerBuilder& builder, std::shared_ptr<RpcService> service);

// A channel, and what errors and the log call the server behind it. Sessions live in one process,
// so the channel must not spread its calls over several. Its own arguments decide the timeouts, the
// keepalive, and how soon it reconnects. It must take messages of 1 MiB.
//
// gRPC 1.51 crashes if a call starts on an in-process channel whose server has shut down. Use one
// only with RemoteMode::kStreaming, since the other modes make calls in the background, and not
// after that.
//
// A function client takes one too, in serving::Client::Connect.
struct GrpcChannel {
  GrpcChannel(std::shared_ptr<grpc::Channel> channel, std::string name = "")
      : channel(std::move(channel)), name(std::move(name)) {}

  std::shared_ptr<grpc::Channel> channel;
  std::string name;
};

// These are as the functions that take addresses. They fail with INVALID_ARGUMENT for a null
// channel, and for the option `tls`.

absl::StatusOr<std::shared_ptr<Executor>> MakeRemoteExecutor(
    const GrpcChannel& channel, const RemoteOptions& options = {},
    const Cardinalities& cardinalities = {});

absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeRemoteExecutorFactory(
    const GrpcChannel& channel, const RemoteOptions& options = {});

// As ConnectWorkerPool, with one worker for each channel.
absl::StatusOr<std::shared_ptr<ExecutorFactory>> ConnectChannelPool(
    const std::vector<GrpcChannel>& channels, const RemoteOptions& remote = {},
    PoolOptions options = {});

}  // namespace muster
