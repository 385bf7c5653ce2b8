#include "muster/rpc/internal/grpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/health_check_service_server_builder_option.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <unistd.h>

#include <deque>
#include <mutex>
#include <utility>

#include "muster/base/support/system/memory_limit.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/rpc/internal/grpc_support.h"
#include "muster/rpc/internal/server_credentials.h"
#include "muster/rpc/internal/server_kinds.h"
#include "muster/rpc/support/call_meter.h"
#include "muster/rpc/support/drain.h"

namespace muster::internal {
namespace {

absl::Status RefusalOfOtherUser() {
  return Error(absl::StatusCode::kPermissionDenied, "this server admits only its own user (uid ",
               geteuid(), "); to admit others, start it with mutual TLS (--tls-client-ca) or ",
               "with --insecure");
}

// What the services of one server share.
struct Shared {
  std::shared_ptr<Poller> poller;
  std::shared_ptr<CallCount> calls;
  GrpcServer::Callers callers = GrpcServer::Callers::kTrusted;
  OtherUsers other_users = OtherUsers::kTrusted;

  grpc::ServerCompletionQueue* queue() const {
    return static_cast<grpc::ServerCompletionQueue*>(poller->queue());
  }
  bool refuses_all() const {
    return callers == GrpcServer::Callers::kOtherUsers && other_users == OtherUsers::kRefused;
  }
};

class GrpcServerCall final : public ServerCall,
                             public std::enable_shared_from_this<GrpcServerCall> {
 public:
  explicit GrpcServerCall(const Shared& server)
      : poller_(server.poller), callers_(server.callers) {}

  // Has `request` ask gRPC for the next call, which this object then becomes.
  template <typename Request>
  void Await(Request request, Poller::Done accepted) {
    auto* const on_over = new Poller::Done([self = shared_from_this()](bool /*ok*/) {
      self->ended_.Cancel(absl::CancelledError("the driver cancelled the call, or has gone"));
    });
    context_.AsyncNotifyWhenDone(on_over);
    poller_->Start([&](void* tag) { request(&context_, &stream_, tag); },
                   [this, on_over, keep = shared_from_this(),
                    accepted = std::move(accepted)](bool ok) mutable {
                     // gRPC never returns that tag for a call that did not start.
                     if (!ok) delete on_over;
                     if (ok) over_ = CancelSource(ended_.token(), Deadline()).token();
                     accepted(ok);
                   });
  }

  void Read(absl::AnyInvocable<void(std::optional<Received>)> done) override {
    poller_->Start([&](void* tag) { stream_.Read(&incoming_, tag); },
                   [self = shared_from_this(), done = std::move(done)](bool ok) mutable {
                     CallMeter* const meter = self->metered_.meter();
                     if (ok && meter != nullptr) meter->OnReceived(self->incoming_.Length());
                     ok ? Deliver(self->incoming_, std::move(done)) : done(std::nullopt);
                   });
  }

  void Send(std::vector<Rope> messages, std::optional<absl::Status> end) override {
    if (CallMeter* const meter = metered_.meter()) {
      for (const Rope& message : messages) meter->OnSent(SizeOf(message));
    }
    if (end) metered_.End(end->code());
    Write(outbox_.Add(std::move(messages), std::move(end)));
  }

  MeteredCall& metered() { return metered_; }

  // Counts the call until it is over, and tells whether there was room for it.
  bool CountIn(const std::shared_ptr<CallCount>& calls) {
    const bool fits = ++calls->in_flight <= calls->most;
    on_end_ = ended_.token().OnCancel([calls] { --calls->in_flight; });
    return fits;
  }

  size_t backlog() const override { return outbox_.size(); }
  void JoinMessages() override { outbox_.JoinMessages(); }
  const CancelToken& over() const override { return over_; }
  std::string peer() const override { return context_.peer(); }

  bool from_another_user() const override {
    return callers_ == GrpcServer::Callers::kOtherUsers ||
           context_.client_metadata().contains(kForAnotherUser);
  }

 private:
  absl::Time Deadline() const {
    const auto deadline = context_.deadline();
    return deadline == decltype(deadline)::max() ? absl::InfiniteFuture()
                                                 : absl::FromChrono(deadline);
  }

  void Write(const std::optional<Outbox::Item>& item) {
    if (!item) return;
    const auto write = [&](void* tag) {
      if (!item->message) return stream_.Finish(ToGrpcStatus(*item->end), tag);
      if (!item->end) return stream_.Write(ToByteBuffer(*item->message), tag);
      stream_.WriteAndFinish(ToByteBuffer(*item->message), {}, ToGrpcStatus(*item->end), tag);
    };
    poller_->Start(write, [self = shared_from_this(), busy = Busy()](bool ok) {
      self->Write(self->outbox_.Written(ok));
    });
  }

  const std::shared_ptr<Poller> poller_;
  const GrpcServer::Callers callers_;
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_{&context_};
  grpc::ByteBuffer incoming_;
  Outbox outbox_;
  MeteredCall metered_;
  const CancelSource ended_;
  CancelToken over_;  // As `ended_`, with the call's deadline.
  CancelRegistration on_end_;
};

// Registers a Service with gRPC, as generated code would. Unlike gRPC's generic service, it shows
// in reflection.
class RegisteredService final : public grpc::Service {
 public:
  RegisteredService(muster::internal::Service service, const Shared& server)
      : service_(std::move(service)), server_(server) {
    for (const auto& method : service_.methods) {
      paths_.push_back(Concat("/", service_.name, "/", method.name));
      meters_.push_back(MethodMeter(service_.name, method.name));
      AddMethod(new grpc::internal::RpcServiceMethod(
          paths_.back().c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
      MarkMethodRaw(static_cast<int>(paths_.size()) - 1);
    }
  }

  void Open() {
    for (size_t i = 0; i < paths_.size(); ++i) Accept(static_cast<int>(i));
  }

 private:
  void Accept(int method) {
    auto* const queue = server_.queue();
    const auto call = std::make_shared<GrpcServerCall>(server_);
    call->Await(
        [&](grpc::ServerContext* context, auto* stream, void* tag) {
          RequestAsyncBidiStreaming(method, context, stream, queue, queue, tag);
        },
        [this, method, call](bool ok) {
          if (!ok) return;
          call->metered().Start(meters_[method], service_.methods[method].name);
          if (absl::Status refusal = Admit(*call); refusal.ok()) {
            service_.methods[method].serve(call);
          } else {
            call->End(std::move(refusal));
          }
          Accept(method);
        });
  }

  absl::Status Admit(GrpcServerCall& call) const {
    if (server_.other_users == OtherUsers::kRefused && call.from_another_user()) {
      return RefusalOfOtherUser();
    }
    // A busy server is still a healthy one, and can say how busy.
    if (service_.name.starts_with("grpc.") || service_.name == "muster.v1.StatusService" ||
        call.CountIn(server_.calls)) {
      return absl::OkStatus();
    }
    return ResourceExhausted("the server has reached its limit of ", server_.calls->most,
                             " calls in flight (max-calls)");
  }

  const muster::internal::Service service_;  // In this class, a plain Service is gRPC's.
  const Shared& server_;
  std::deque<std::string> paths_;  // gRPC keeps pointers into them.
  std::vector<CallMeter*> meters_;
};

// Answers the calls that no service takes. gRPC's own answer is UNIMPLEMENTED with no message.
class UnknownMethods {
 public:
  UnknownMethods(std::string explanation, const Shared& server)
      : explanation_(std::move(explanation)), server_(server) {}

  grpc::AsyncGenericService* service() { return &service_; }

  void Accept() {
    struct Call {
      grpc::GenericServerContext context;
      grpc::GenericServerAsyncReaderWriter stream{&context};
    };
    const auto call = std::make_shared<Call>();
    const auto request = [&](void* tag) {
      service_.RequestCall(&call->context, &call->stream, server_.queue(), server_.queue(), tag);
    };
    server_.poller->Start(request, [this, call](bool ok) {
      if (!ok) return;
      const grpc::Status answer = AnswerTo(call->context.method());
      server_.poller->Start([&](void* tag) { call->stream.Finish(answer, tag); },
                            [call](bool /*ok*/) {});
      Accept();
    });
  }

 private:
  grpc::Status AnswerTo(std::string_view method) const {
    constexpr size_t kLongestName = 100;
    return {grpc::UNIMPLEMENTED,
            Concat(explanation_, " [no method ", Quote(method.substr(0, kLongestName)), "]")};
  }

  const std::string explanation_;
  const Shared& server_;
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
  RunningServer(Shared shared, const std::vector<Service>& services)
      : shared_(std::move(shared)), unknown_methods_(ExplainKindOfServer(services), shared_) {}

  ~RunningServer() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
    if (shared_.poller) shared_.poller->Stop();
  }

  absl::Status Open(const ListenOptions& options, const std::vector<Service>& services) {
    grpc::ServerBuilder builder;
    Configure(builder, options);
    if (shared_.refuses_all()) EndConnectionsSoon(builder);
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        MakeServerCredentials(options.tls));
    shared_.poller = std::make_shared<Poller>(builder.AddCompletionQueue());
    for (const Service& service : services)
      builder.RegisterService(&services_.emplace_back(service, shared_));
    builder.RegisterAsyncGenericService(unknown_methods_.service());
    server_ = builder.BuildAndStart();
    if (!server_) return absl::UnavailableError("gRPC could not start a server");
    for (RegisteredService& service : services_) service.Open();
    unknown_methods_.Accept();
    shared_.poller->StartThreads();
    return absl::OkStatus();
  }

  void Serve(Socket connection) override {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    parameters.fd = connection.Release();
    acceptor_->HandleNewConnection(&parameters);
  }

 private:
  Shared shared_;
  std::deque<RegisteredService> services_;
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
  static std::once_flag once;
  // Never undone: calls may outlive their server, on threads that gRPC cannot join.
  std::call_once(once, grpc_init);
  MUSTER_RETURN_IF_ERROR(CheckFreeThreads(Poller::ThreadCount()));
  auto server = std::make_unique<RunningServer>(
      Shared{.calls = std::move(calls), .callers = callers, .other_users = options.other_users},
      services);
  MUSTER_RETURN_IF_ERROR(server->Open(options, services));
  return server;
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster::internal
