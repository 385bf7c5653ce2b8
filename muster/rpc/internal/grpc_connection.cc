#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include <atomic>
#include <utility>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "muster/base/scheduler.h"
#include "muster/base/support/timer.h"
#include "muster/rpc/internal/grpc_support.h"
#include "muster/rpc/internal/server_kinds.h"
#include "muster/rpc/internal/stalled_channels.h"
#include "muster/rpc/support/client_threads.h"

namespace muster::internal {
namespace {

std::shared_ptr<grpc::Channel> MakeChannel(const ConnectOptions& options) {
  if (options.channel) return options.channel;
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(options.max_message_bytes.value_or(-1));
  // gRPC inflates a whole message before it looks at the size.
  if (options.max_message_bytes) {
    arguments.SetInt(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE);
  }
  // A shared connection would remember an earlier failure, and refuse calls while it backs off.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Despite their names, the larger of these two is the time allowed for connecting.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, ToMilliseconds(options.connect_timeout));
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, ToMilliseconds(options.connect_timeout));
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, ToMilliseconds(options.connect_timeout));
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, ToMilliseconds(options.keepalive));
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ToMilliseconds(options.keepalive));
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, options.proxy.empty() ? 0 : 1);
  if (!options.proxy.empty()) arguments.SetString(GRPC_ARG_HTTP_PROXY, options.proxy);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  std::shared_ptr<grpc::ChannelCredentials> credentials = grpc::InsecureChannelCredentials();
  if (const std::optional<TlsMaterial>& tls = options.tls) {
    credentials = grpc::SslCredentials({tls->authorities, tls->key, tls->certificate});
    arguments.SetSslTargetNameOverride(tls->server_name);
  }
  const std::string target = Concat(options.address.is_unix() ? "" : "dns:///", options.address);
  return grpc::CreateCustomChannel(target, credentials, arguments);
}

class GrpcConnection final : public Connection,
                             public std::enable_shared_from_this<GrpcConnection> {
 public:
  GrpcConnection(ConnectOptions options, bool attended)
      : options_(std::move(options)),
        attended_(attended),
        channel_(options_.tls || options_.channel ? nullptr : TakeStalledChannel(Key())),
        stalled_(channel_ != nullptr),
        stub_(stalled_ ? channel_ : channel_ = MakeChannel(options_)) {}

  ~GrpcConnection() override {
    if (Stalled() && !options_.tls) KeepStalledChannel(Key(), channel_);
  }

  // Whether the server once failed to answer in time, and gRPC is still trying it.
  bool Stalled() {
    if (!stalled_) return false;
    const grpc_connectivity_state state = channel_->GetState(/*try_to_connect=*/false);
    return stalled_ = state == GRPC_CHANNEL_CONNECTING || state == GRPC_CHANNEL_TRANSIENT_FAILURE;
  }

  absl::Duration connect_timeout() const { return options_.connect_timeout; }
  bool for_another_user() const { return options_.for_another_user; }

  std::shared_ptr<ClientCall> Start(std::string_view method, std::vector<Rope> messages,
                                    Requests requests, absl::Time deadline,
                                    ClientCall::Handlers handlers) override;

  grpc::GenericStub& stub() { return stub_; }
  Attendance AttendCall() const { return attended_ ? Attendance::Begin() : Attendance(); }

  // Passes the outcome on, with the cause if the server turned the connection down, or is of
  // another kind than the method needs.
  void Explain(std::string_view method, ClientCall::Outcome outcome,
               absl::AnyInvocable<void(ClientCall::Outcome)> done) {
    if (absl::IsUnimplemented(outcome.status) && outcome.status.message().empty() &&
        !outcome.from_muster && method != kTffProbeMethod) {
      return IdentifyServer(std::move(done));
    }
    // How the host's channel connects is not known, so its failure cannot be diagnosed. Nor can a
    // failure behind a proxy, since the diagnosis would dial past that.
    if (outcome.from_muster || options_.channel || !options_.proxy.empty() ||
        !absl::StartsWith(outcome.status.message(), "failed to connect")) {
      return done(std::move(outcome));
    }
    if (absl::StrContains(outcome.status.message(), "before receiving SETTINGS")) stalled_ = true;
    if (absl::Now() - made_ >= options_.connect_timeout * 0.8) {  // gRPC jitters it by a fifth.
      return done({Annotate(outcome.status, "the connect timeout is ",
                            absl::FormatDuration(options_.connect_timeout))});
    }
    Scheduler::Default()->PostBlocking(
        [options = options_, outcome = std::move(outcome), done = std::move(done)]() mutable {
          const std::optional<std::string> cause =
              DiagnoseTls(options.address, options.tls, options.role);
          if (cause) outcome.status = absl::UnavailableError(*cause);
          done(std::move(outcome));
        });
  }

 private:
  void IdentifyServer(absl::AnyInvocable<void(ClientCall::Outcome)> done) {
    auto report = [done = std::move(done)](const ClientCall::Outcome& probe) mutable {
      const absl::Status& status = probe.status;
      if (absl::IsDeadlineExceeded(status) || absl::IsUnavailable(status)) {
        return done({Unimplemented("it is a gRPC server, but not Muster's")});
      }
      done({Unimplemented(ExplainForeignServer(!absl::IsUnimplemented(status)))});
    };
    Start(kTffProbeMethod, std::vector<Rope>(1), Requests::kAllGiven,
          absl::Now() + options_.connect_timeout,
          {.on_message = [](const Received& /*message*/) {}, .on_end = std::move(report)});
  }

  std::string Key() const {
    return Concat(options_.address, " ", ToMilliseconds(options_.connect_timeout), " ",
                  ToMilliseconds(options_.keepalive));
  }

  const ConnectOptions options_;
  const bool attended_;
  const absl::Time made_ = absl::Now();
  std::shared_ptr<grpc::Channel> channel_;
  std::atomic<bool> stalled_;
  grpc::GenericStub stub_;
};

class GrpcClientCall final : public ClientCall,
                             public std::enable_shared_from_this<GrpcClientCall> {
 public:
  GrpcClientCall(std::shared_ptr<GrpcConnection> connection, std::string_view method,
                 absl::Time deadline, Handlers handlers)
      : connection_(std::move(connection)),
        method_(method),
        handlers_(std::move(handlers)),
        waits_for_server_(connection_->Stalled()) {
    if (deadline != absl::InfiniteFuture()) context_.set_deadline(absl::ToChronoTime(deadline));
    // A stalled channel would fail the call for its earlier failure, without trying.
    if (waits_for_server_) context_.set_wait_for_ready(true);
    if (connection_->for_another_user()) context_.AddMetadata(kForAnotherUser, "1");
    context_.set_initial_metadata_corked(true);  // It goes with the first message.
    stream_ =
        connection_->stub().PrepareCall(&context_, Concat("/", method), ClientPoller().queue());
    stream_->StartCall(nullptr);
  }

  void Begin(std::vector<Rope> messages, Connection::Requests requests) {
    if (waits_for_server_) {
      connect_timer_ = Timer(connection_->connect_timeout(), [weak = weak_from_this()] {
        const auto self = weak.lock();
        if (!self || !self->connection_->Stalled()) return;
        self->never_connected_ = true;
        self->Cancel();
      });
    }
    std::optional<absl::Status> end;
    if (requests == Connection::Requests::kAllGiven) end = absl::OkStatus();
    Write(outbox_.Add(std::move(messages), std::move(end)));
    Read();
  }

  void Send(std::vector<Rope> messages) override {
    Write(outbox_.Add(std::move(messages), std::nullopt));
  }

  void Cancel() override {
    context_.TryCancel();
    if (reading_.exchange(Reading::kToTheEnd) == Reading::kPaused) Read();
  }

  void PauseReading() override { Change(Reading::kOn, Reading::kAboutToPause); }

  void ResumeReading() override {
    if (Change(Reading::kAboutToPause, Reading::kOn)) return;
    if (Change(Reading::kPaused, Reading::kOn)) Read();
  }

  void JoinMessages() override { outbox_.JoinMessages(); }
  size_t backlog() const override { return outbox_.size(); }

  std::string peer_certificate() const override {
    return PeerCertificate(context_.auth_context().get());
  }

 private:
  enum class Reading : uint8_t { kOn, kAboutToPause, kPaused, kToTheEnd };

  bool Change(Reading from, Reading to) { return reading_.compare_exchange_strong(from, to); }

  void Write(const std::optional<Outbox::Item>& item) {
    if (!item) return;
    grpc::WriteOptions options;
    if (item->end) options.set_last_message();
    ClientPoller().Start(
        [&](void* tag) { stream_->Write(ToByteBuffer(*item->message), options, tag); },
        [self = shared_from_this()](bool ok) { self->Write(self->outbox_.Written(ok)); });
  }

  void Read() {
    ClientPoller().Start([&](void* tag) { stream_->Read(&incoming_, tag); },
                         [self = shared_from_this()](bool ok) { ok ? self->Take() : self->End(); });
  }

  void Take() {
    Deliver(incoming_, [self = shared_from_this()](const Received& message) {
      self->handlers_.on_message(message);
      if (self->Change(Reading::kAboutToPause, Reading::kPaused)) return;
      ReadAgain([self] { self->Read(); });
    });
  }

  void End() {
    ClientPoller().Start([&](void* tag) { stream_->Finish(&status_, tag); },
                         [self = shared_from_this()](bool /*ok*/) {
                           if (self->never_connected_) {
                             self->status_ = {grpc::UNAVAILABLE,
                                              "failed to connect: the server does not answer"};
                           }
                           Handlers last = std::move(self->handlers_);
                           self->connection_->Explain(self->method_, FromGrpcStatus(self->status_),
                                                      std::move(last.on_end));
                         });
  }

  const std::shared_ptr<GrpcConnection> connection_;
  const Attendance attendance_ = connection_->AttendCall();
  const std::string method_;
  Handlers handlers_;
  const bool waits_for_server_;
  Timer connect_timer_;
  std::atomic<bool> never_connected_ = false;
  std::atomic<Reading> reading_ = Reading::kOn;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  grpc::ByteBuffer incoming_;
  grpc::Status status_;
  Outbox outbox_;
};

std::shared_ptr<ClientCall> GrpcConnection::Start(std::string_view method,
                                                  std::vector<Rope> messages, Requests requests,
                                                  absl::Time deadline,
                                                  ClientCall::Handlers handlers) {
  auto call =
      std::make_shared<GrpcClientCall>(shared_from_this(), method, deadline, std::move(handlers));
  call->Begin(std::move(messages), requests);
  return call;
}

std::shared_ptr<Connection> MakeConnection(ConnectOptions options, bool attended) {
  ClientPoller();  // Its queue keeps gRPC initialised, whichever thread drops the last channel.
  if (options.tls) RenewTls(*options.tls);
  return std::make_shared<GrpcConnection>(std::move(options), attended);
}

}  // namespace

std::shared_ptr<Connection> Connection::Make(ConnectOptions options) {
  return MakeConnection(std::move(options), /*attended=*/true);
}

std::shared_ptr<Connection> MakeUnattendedConnection(ConnectOptions options) {
  return MakeConnection(std::move(options), /*attended=*/false);
}

}  // namespace muster::internal
