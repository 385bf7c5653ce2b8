#include "muster/rpc/internal/grpc_services.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <unistd.h>

#include <deque>
#include <mutex>
#include <utility>

#include "muster/rpc/support/call_meter.h"
#include "muster/rpc/support/drain.h"

namespace muster::internal {
namespace {

absl::Status RefusalOfOtherUser() {
  return Error(absl::StatusCode::kPermissionDenied, "this server admits only its own user (uid ",
               geteuid(), "); to admit others, start it with mutual TLS (--tls-client-ca) or ",
               "with --insecure");
}

class GrpcServerCall final : public ServerCall,
                             public std::enable_shared_from_this<GrpcServerCall> {
 public:
  GrpcServerCall(std::shared_ptr<Poller> poller, GrpcServer::Callers callers)
      : poller_(std::move(poller)), callers_(callers) {}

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

  void EndWhenCancelled(const CancelToken& token) {
    on_stop_ = token.OnCancel([weak = weak_from_this(), token] {
      if (const auto self = weak.lock()) self->End(token.status());
    });
  }

  // gRPC makes one authentication context for each connection, even a plain one. The peer's address
  // would not do: a later connection may have it again, and on a Unix socket all have the same.
  std::shared_ptr<const void> connection() override {
    grpc_auth_context* const context = grpc_call_auth_context(context_.c_call());
    if (context == nullptr) return nullptr;
    return std::shared_ptr<grpc_auth_context>(context, grpc_auth_context_release);
  }

  size_t backlog() const override { return outbox_.size(); }
  void JoinMessages() override { outbox_.JoinMessages(); }
  const CancelToken& over() const override { return over_; }
  std::string peer() const override { return context_.peer(); }
  void Abort() override { context_.TryCancel(); }

  std::string peer_certificate() const override {
    return PeerCertificate(context_.auth_context().get());
  }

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
  CancelRegistration on_stop_;
};

}  // namespace

// Registers a Service with gRPC, as generated code would. gRPC's generic service would not do,
// since a server can have only one, and it may be the host's.
class GrpcServices::Registered final : public grpc::Service {
 public:
  Registered(muster::internal::Service service, const Options& options,
             std::shared_ptr<Poller> poller)
      : service_(std::move(service)), options_(options), poller_(std::move(poller)) {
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
    auto* const queue = static_cast<grpc::ServerCompletionQueue*>(poller_->queue());
    const auto call = std::make_shared<GrpcServerCall>(poller_, options_.callers);
    call->Await(
        [&](grpc::ServerContext* context, auto* stream, void* tag) {
          RequestAsyncBidiStreaming(method, context, stream, queue, queue, tag);
        },
        [this, method, call](bool ok) {
          if (!ok && options_.on_shutdown) options_.on_shutdown();
          if (!ok) return;
          call->metered().Start(meters_[method], service_.methods[method].name);
          if (absl::Status refusal = Admit(*call); refusal.ok()) {
            call->EndWhenCancelled(options_.end_calls);
            service_.methods[method].serve(call);
          } else {
            call->End(std::move(refusal));
          }
          Accept(method);
        });
  }

  absl::Status Admit(GrpcServerCall& call) const {
    if (options_.other_users == OtherUsers::kRefused && call.from_another_user()) {
      return RefusalOfOtherUser();
    }
    // A busy server is still a healthy one, and can say how busy.
    if (service_.name.starts_with("grpc.") || service_.name == "muster.v1.StatusService" ||
        call.CountIn(options_.calls)) {
      return absl::OkStatus();
    }
    return ResourceExhausted("the server has reached its limit of ", options_.calls->most,
                             " calls in flight (max-calls)");
  }

  const muster::internal::Service service_;  // In this class, a plain Service is gRPC's.
  const Options& options_;
  const std::shared_ptr<Poller> poller_;
  std::deque<std::string> paths_;  // gRPC keeps pointers into them.
  std::vector<CallMeter*> meters_;
};

GrpcServices::GrpcServices(grpc::ServerBuilder& builder, const std::vector<Service>& services,
                           Options options)
    : options_(std::move(options)),
      poller_(std::make_shared<Poller>(builder.AddCompletionQueue())) {
  // Never undone: calls may outlive their server, on threads that gRPC cannot join.
  static std::once_flag once;
  std::call_once(once, grpc_init);
  for (const Service& service : services) {
    builder.RegisterService(
        services_.emplace_back(std::make_unique<Registered>(service, options_, poller_)).get());
  }
}

GrpcServices::~GrpcServices() = default;

void GrpcServices::Open() {
  for (const auto& service : services_) service->Open();
}

}  // namespace muster::internal
