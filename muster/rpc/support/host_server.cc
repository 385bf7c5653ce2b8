// The host calls BuildAndStart, and destroys the server, without telling us. A builder's plugin is
// gRPC's way to hear of the first, and to leave an object that the server destroys.

#include "muster/rpc/support/host_server.h"

#include <grpcpp/impl/server_initializer.h>
#include <grpcpp/impl/service_type.h>

#include <algorithm>
#include <mutex>
#include <span>
#include <utility>

#include "muster/base/scheduler.h"
#include "muster/rpc/internal/grpc_services.h"
#include "muster/rpc/support/network_start.h"

namespace muster::internal {
namespace {

// A server's Shutdown waits for the open streams, and a driver's stays open as long as it lives.
class Stopping {
 public:
  explicit Stopping(std::function<void()> on_stop) : on_stop_(std::move(on_stop)) {}

  const CancelToken& end_calls() const { return end_calls_.token(); }

  // Blocks. Later calls wait for the first.
  void Run() {
    std::call_once(once_, [this] {
      // It may own the services' state, which is freed only after the calls have been told why.
      const std::function<void()> on_stop = std::exchange(on_stop_, nullptr);
      on_stop();
      end_calls_.Cancel(absl::UnavailableError("the server is stopping"));
    });
  }

 private:
  std::function<void()> on_stop_;
  const CancelSource end_calls_;
  std::once_flag once_;
};

// A service without methods, which gives the server the ownership of the real ones.
class Owner final : public grpc::Service {
 public:
  Owner(grpc::ServerBuilder& builder, const std::vector<muster::internal::Service>& services,
        size_t max_calls, std::function<void()> on_stop)
      : stopping_(std::make_shared<Stopping>(std::move(on_stop))),
        services_(builder, services,
                  {.calls = std::make_shared<CallCount>(max_calls),
                   .on_shutdown =
                       [stopping = stopping_] {
                         Scheduler::Default()->PostBlocking([stopping] { stopping->Run(); });
                       },
                   .end_calls = stopping_->end_calls()}) {}

  ~Owner() override {
    stopping_->Run();
    services_.poller().Stop();
  }

  GrpcServices& services() { return services_; }

 private:
  const std::shared_ptr<Stopping> stopping_;
  GrpcServices services_;
};

class Plugin final : public grpc::ServerBuilderPlugin {
 public:
  explicit Plugin(std::shared_ptr<Owner> owner)
      : services_(owner->services()), owner_(std::move(owner)) {}

  std::string name() override { return "muster"; }
  void ChangeArguments(const std::string& /*name*/, void* /*value*/) override {}

  // Our drivers ping during a call, and by default gRPC hangs up on a client that pings more often
  // than every five minutes. A rule that the host has set is left as it is.
  void UpdateChannelArguments(grpc::ChannelArguments* arguments) override {
    constexpr int kMilliseconds = 1000;
    constexpr std::string_view kKey = GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS;
    const grpc_channel_args given = arguments->c_channel_args();
    if (std::ranges::none_of(std::span(given.args, given.num_args),
                             [&](const grpc_arg& argument) { return argument.key == kKey; })) {
      arguments->SetInt(std::string(kKey), kMilliseconds);
    }
  }

  // The builder may outlive the server, so it must keep no share of the owner.
  void InitServer(grpc::ServerInitializer* server) override {
    server->RegisterService(std::move(owner_));
  }

  void Finish(grpc::ServerInitializer* /*server*/) override { services_.Open(); }

 private:
  GrpcServices& services_;
  std::shared_ptr<Owner> owner_;
};

class AddPlugin final : public grpc::ServerBuilderOption {
 public:
  explicit AddPlugin(std::unique_ptr<Plugin> plugin) : plugin_(std::move(plugin)) {}

  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    if (plugin_) plugins->push_back(std::move(plugin_));
  }

 private:
  std::unique_ptr<Plugin> plugin_;
};

}  // namespace

absl::Status AddToHostServer(grpc::ServerBuilder& builder, const std::vector<Service>& services,
                             size_t max_calls, std::function<void()> on_stop) try {
  MUSTER_RETURN_IF_ERROR(CheckRoomForNetwork());
  // The shutdown needs a thread of this pool, and has no caller to tell if none can be started.
  Scheduler::Default()->PostBlocking([] {});
  const auto owner = std::make_shared<Owner>(builder, services, max_calls, std::move(on_stop));
  builder.SetOption(std::make_unique<AddPlugin>(std::make_unique<Plugin>(owner)));
  owner->services().poller().StartThreads();
  return absl::OkStatus();
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster::internal
