#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <utility>

#include "muster/base/internal/memory_limit.h"
#include "muster/service/internal/call_meter.h"
#include "muster/service/internal/drain.h"
#include "muster/service/internal/grpc_support.h"

namespace muster::internal {
namespace {

// The calls in flight on a listener.
struct CallCount {
  const size_t most;
  std::atomic<size_t> in_flight = 0;
};

class GrpcServerCall final : public ServerCall,
                             public std::enable_shared_from_this<GrpcServerCall> {
 public:
  explicit GrpcServerCall(std::shared_ptr<Poller> poller) : poller_(std::move(poller)) {}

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
  grpc::ServerContext context_;
  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_{&context_};
  grpc::ByteBuffer incoming_;
  Outbox outbox_;
  MeteredCall metered_;
  const CancelSource ended_;
  CancelToken over_;  // As `ended_`, with the call's deadline.
  CancelRegistration on_end_;
};

// Does for a door what generated code does for a service. Unlike gRPC's generic service, it shows
// in reflection.
class DoorService final : public grpc::Service {
 public:
  DoorService(Door door, std::shared_ptr<Poller> poller, std::shared_ptr<CallCount> calls)
      : door_(std::move(door)), poller_(std::move(poller)), calls_(std::move(calls)) {
    for (const Door::Method& method : door_.methods) {
      paths_.push_back(Concat("/", door_.service, "/", method.name));
      meters_.push_back(MethodMeter(door_.service, method.name));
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
    auto* const queue = static_cast<grpc::ServerCompletionQueue*>(poller_->queue());
    const auto call = std::make_shared<GrpcServerCall>(poller_);
    call->Await(
        [&](grpc::ServerContext* context, auto* stream, void* tag) {
          RequestAsyncBidiStreaming(method, context, stream, queue, queue, tag);
        },
        [this, method, call](bool ok) {
          if (!ok) return;
          call->metered().Start(meters_[method], door_.methods[method].name);
          // A busy server is still a healthy one, and can say how busy.
          if (door_.service.starts_with("grpc.health.") ||
              door_.service == "muster.v1.StatusService" || call->CountIn(calls_)) {
            door_.methods[method].serve(call);
          } else {
            call->End(ResourceExhausted("the server has reached its limit of ", calls_->most,
                                        " calls in flight (max-calls)"));
          }
          Accept(method);
        });
  }

  const Door door_;
  const std::shared_ptr<Poller> poller_;
  const std::shared_ptr<CallCount> calls_;
  std::deque<std::string> paths_;  // gRPC keeps pointers into them.
  std::vector<CallMeter*> meters_;
};

std::shared_ptr<grpc::ServerCredentials> Credentials(const std::optional<TlsMaterial>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls->authorities.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                               : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls->authorities;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificate});
  return grpc::SslServerCredentials(options);
}

void Configure(grpc::ServerBuilder& builder, const ListenOptions& options) {
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, ToMilliseconds(options.keepalive));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ToMilliseconds(options.keepalive));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Whatever keepalive a driver chooses, the server never hangs up on it for that.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // gRPC pings only during calls, so the idle connection of a machine that vanished would stay.
  constexpr int kKeepalivesIdle = 90;
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS,
                             ToMilliseconds(kKeepalivesIdle * options.keepalive));
  // gRPC inflates a whole message before it looks at the size, so a small one could take any
  // amount.
  for (const grpc_compression_algorithm algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  // Only reflection takes a thread for each call.
  constexpr int kReflectionThreads = 4;
  builder.SetResourceQuota(
      grpc::ResourceQuota().SetMaxThreads(kReflectionThreads).Resize(MemoryLimitBytes()));
}

class GrpcListener final : public Listener {
 public:
  ~GrpcListener() override {
    if (server_) server_->Shutdown(std::chrono::system_clock::now());
    if (poller_) poller_->Stop();
  }

  absl::Status Listen(const ListenOptions& options, std::vector<Door> doors) {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Address> all, ListeningAddresses(options.address));
    address_ = options.address.port == 0 ? all[0] : options.address;
    grpc::ServerBuilder builder;
    Configure(builder, options);
    for (const Address& one : all) {
      builder.AddListeningPort(one.ToString(), Credentials(options.tls), &address_.port);
    }
    poller_ = std::make_shared<Poller>(builder.AddCompletionQueue());
    const auto calls = std::make_shared<CallCount>(options.max_calls);
    for (Door& door : doors)
      builder.RegisterService(&doors_.emplace_back(std::move(door), poller_, calls));
    server_ = builder.BuildAndStart();
    if (!server_)
      return Error(absl::StatusCode::kUnavailable, "cannot listen on ", options.address);
    for (DoorService& door : doors_) door.Open();
    poller_->StartThreads();
    return absl::OkStatus();
  }

  Address address() const override { return address_; }

 private:
  Address address_;
  std::shared_ptr<Poller> poller_;
  std::deque<DoorService> doors_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(const ListenOptions& options,
                                                          std::vector<Door> doors) {
  static std::once_flag once;
  std::call_once(once, [] {
    grpc_init();  // Never undone: calls may outlive their server, on threads that gRPC cannot join.
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  auto listener = std::make_unique<GrpcListener>();
  MUSTER_RETURN_IF_ERROR(listener->Listen(options, std::move(doors)));
  return listener;
}

}  // namespace muster::internal
