#include "muster/rpc/internal/grpc_server.h"

#include <grpcpp/ext/health_check_service_server_builder_option.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <optional>
#include <utility>

#include "muster/base/support/system/memory_limit.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/rpc/internal/grpc_services.h"
#include "muster/rpc/internal/server_credentials.h"
#include "muster/rpc/internal/server_kinds.h"

namespace muster::internal {
namespace {

// Answers the calls that no service takes. gRPC's own answer is UNIMPLEMENTED with no message.
class UnknownMethods {
 public:
  explicit UnknownMethods(std::string explanation) : explanation_(std::move(explanation)) {}

  grpc::AsyncGenericService* service() { return &service_; }

  void Accept(Poller& poller) {
    struct Call {
      grpc::GenericServerContext context;
      grpc::GenericServerAsyncReaderWriter stream{&context};
    };
    const auto call = std::make_shared<Call>();
    auto* const queue = static_cast<grpc::ServerCompletionQueue*>(poller.queue());
    const auto request = [&](void* tag) {
      service_.RequestCall(&call->context, &call->stream, queue, queue, tag);
    };
    poller.Start(request, [this, &poller, call](bool ok) {
      if (!ok) return;
      const grpc::Status answer = AnswerTo(call->context.method());
      poller.Start([&](void* tag) { call->stream.Finish(answer, tag); }, [call](bool /*ok*/) {});
      Accept(poller);
    });
  }

 private:
  grpc::Status AnswerTo(std::string_view method) const {
    constexpr size_t kLongestName = 100;
    return {grpc::UNIMPLEMENTED,
            Concat(explanation_, " [no method ", Quote(method.substr(0, kLongestName)), "]")};
  }

  const std::string explanation_;
  grpc::AsyncGenericService service_;
};

class WithoutPlugins final : public grpc::ServerBuilderOption {
 public:
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    plugins->clear();
  }
};

void Configure(grpc::ServerBuilder& builder, const ListenOptions& options) {
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, ToMilliseconds(options.keepalive));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ToMilliseconds(options.keepalive));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Whatever keepalive a driver chooses, the server never hangs up on it for that.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // Anyone may connect to a health port, and should not keep the server's descriptors for long.
  constexpr int kMonitorIdleMilliseconds = 60'000;
  if (options.for_monitoring) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kMonitorIdleMilliseconds);
  }
  // gRPC inflates a whole message before it looks at the size, so a small one could take any
  // amount.
  for (const grpc_compression_algorithm algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(MemoryLimitBytes()));
  // The host program may have turned on gRPC's own health checks and reflection for every server.
  // They would collide with ours.
  builder.SetOption(std::make_unique<grpc::HealthCheckServiceServerBuilderOption>(nullptr));
  builder.SetOption(std::make_unique<WithoutPlugins>());
}

// A user who is refused keeps a descriptor only for as long as it takes to tell them so.
void EndConnectionsSoon(grpc::ServerBuilder& builder) {
  constexpr int kMilliseconds = 5000;
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, kMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, kMilliseconds);
}

class RunningServer final : public GrpcServer {
 public:
  explicit RunningServer(const std::vector<Service>& services)
      : unknown_methods_(ExplainKindOfServer(services)) {}

  ~RunningServer() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
    if (services_) services_->poller().Stop();
  }

  absl::Status Open(const ListenOptions& options, const std::vector<Service>& services,
                    GrpcServices::Options admission) {
    grpc::ServerBuilder builder;
    Configure(builder, options);
    if (admission.refuses_all()) EndConnectionsSoon(builder);
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        MakeServerCredentials(options.tls));
    services_.emplace(builder, services, std::move(admission));
    builder.RegisterAsyncGenericService(unknown_methods_.service());
    server_ = builder.BuildAndStart();
    if (!server_) return absl::UnavailableError("gRPC could not start a server");
    services_->Open();
    unknown_methods_.Accept(services_->poller());
    services_->poller().StartThreads();
    return absl::OkStatus();
  }

  void Serve(Socket connection) override {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    parameters.fd = connection.Release();
    acceptor_->HandleNewConnection(&parameters);
  }

 private:
  std::optional<GrpcServices> services_;
  UnknownMethods unknown_methods_;
  // It holds the credentials.
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const ListenOptions& options,
                                                              const std::vector<Service>& services,
                                                              std::shared_ptr<CallCount> calls,
                                                              Callers callers) try {
  MUSTER_RETURN_IF_ERROR(CheckFreeThreads(Poller::ThreadCount()));
  auto server = std::make_unique<RunningServer>(services);
  MUSTER_RETURN_IF_ERROR(server->Open(
      options, services,
      {.calls = std::move(calls), .callers = callers, .other_users = options.other_users}));
  return server;
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster::internal
