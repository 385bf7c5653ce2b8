#include <algorithm>
#include <filesystem>
#include <limits>

#include "muster/base/scheduler.h"
#include "muster/base/status.h"
#include "muster/executors/observer.h"
#include "muster/learning/file_resolver.h"
#include "muster/service/server.h"
#include "muster/tools/internal/commands.h"
#include "muster/tools/internal/end_with_parent.h"
#include "muster/tools/internal/limit_flags.h"
#include "muster/tools/internal/pool_flags.h"
#include "muster/tools/internal/server_process.h"

namespace muster::internal {
namespace {

class WorkerCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    return server_limits_.After(limits_.After(process_.After(pool_.After({
        {"--port", &port_, "The TCP port; 0 takes any free one", {{0, 65535}}},
        {"--listen", &listen_, "A host or an IP address of this machine, HOST:PORT, or unix:PATH"},
        {"--threads", &threads_, "Compute threads; 0 is one for each usable core", {{0, 4096}}},
        {"--seed", &options_.seed, "Makes random draws repeat from run to run"},
        {"--data-root", &data_root_,
         "The folder under which graphs and data references may read files"},
        {"--tls-cert", &tls_.certificate_file, "This worker's certificate, in a PEM file"},
        {"--tls-key", &tls_.key_file, "Its private key, in a PEM file"},
        {"--tls-client-ca", &tls_.ca_file, "Admit only drivers whose certificates this CA signed"},
        {"--tls-ca", &workers_ca_,
         "With --workers: the CA that signed theirs; by default the client CA"},
        {"--pool-tls-cert", &to_pool_.certificate_file,
         "With --workers: the certificate to show them; by default this worker's"},
        {"--pool-tls-key", &to_pool_.key_file, "Its private key"},
        {"--parent", &parent_, "End when the parent process, which has this id, does", {{0, 1e9}}},
        {"--warn-non-finite", &warn_non_finite_,
         "Log the first client that brings NaN or infinity to an aggregate"},
        {"--insecure", &options_.insecure, "Admit anyone who can reach the address"},
        {"--lease", &lease_seconds_, "Seconds that a silent session is kept", {{0.1, 86400}}},
        {"--grpc_max_message_length_megabytes",
         &max_message_megabytes_,
         "The largest request, in MiB; gRPC allows at most 2047",
         {{1, 1e9}}},
        {"--max_concurrent_computation_calls", &max_calls_,
         "As TFF's worker has it: if above 0, the most compute threads"},
    }))));
  }

  absl::Status Run() override {
    MUSTER_RETURN_IF_ERROR(limits_.Apply());
    MUSTER_RETURN_IF_ERROR(server_limits_.Apply());
    MUSTER_RETURN_IF_ERROR(process_.Start());
    MUSTER_RETURN_IF_ERROR(CompleteOptions());
    if (parent_ > 0) MUSTER_RETURN_IF_ERROR(EndWithParent(parent_, options_.address));
    MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<ExecutorFactory> factory, MakeFactory());
    MUSTER_ASSIGN_OR_RETURN(std::unique_ptr<Server> server, Server::Start(factory, options_));
    const auto status = [&] { return ReadProcessStatus(server->stats(), options_.engine); };
    return process_.ServeUntilStopped(server->address(), status, [&] { server.reset(); });
  }

 private:
  absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeFactory() const {
    TlsOptions to_workers =
        (to_pool_.certificate_file + to_pool_.key_file).empty() ? tls_ : to_pool_;
    to_workers.ca_file = workers_ca_.empty() ? tls_.ca_file : workers_ca_;
    return pool_.MakeFactory({.engine = options_.engine,
                              .data_resolver = MakeFileResolver(data_root_),
                              .observer = warn_non_finite_ ? MakeNonFiniteWarner() : nullptr},
                             to_workers);
  }

  absl::Status CompleteOptions() {
    std::error_code error;
    if (!data_root_.empty() && !std::filesystem::is_directory(data_root_, error)) {
      return InvalidArgument("the data root ", Quote(data_root_), " is not a folder");
    }
    int threads = threads_ > 0 ? threads_ : Scheduler::UsableCores();
    if (max_calls_ > 0) threads = std::min(threads, max_calls_);
    options_.engine.scheduler = std::make_shared<Scheduler>(threads);
    options_.engine.data_root = data_root_;
    options_.address = Address();
    options_.lease = absl::Seconds(lease_seconds_);
    options_.max_message_bytes = static_cast<int>(
        std::min<int64_t>(max_message_megabytes_ << 20, std::numeric_limits<int>::max()));
    if (!(tls_.certificate_file + tls_.key_file + tls_.ca_file).empty()) options_.tls = tls_;
    return absl::OkStatus();
  }

  std::string Address() const {
    const auto colons = std::ranges::count(listen_, ':');
    if (colons == 0 || listen_.ends_with(']')) return Concat(listen_, ":", port_);
    const bool bare_ipv6 = colons > 1 && !listen_.starts_with('[') && !listen_.starts_with("unix:");
    return bare_ipv6 ? Concat("[", listen_, "]:", port_) : listen_;
  }

  int port_ = 10000;
  std::string listen_ = "localhost";
  int threads_ = 0;
  std::string data_root_;
  TlsOptions tls_;
  std::string workers_ca_;
  TlsOptions to_pool_;
  int parent_ = 0;
  PoolFlags pool_;
  ServerProcess process_;
  bool warn_non_finite_ = false;
  double lease_seconds_ = absl::ToDoubleSeconds(ServerOptions().lease);
  int64_t max_message_megabytes_ = 2047;
  int max_calls_ = -1;
  ServerOptions options_;
  LimitFlags limits_;
  ServerLimitFlags server_limits_{options_};
};

}  // namespace

std::unique_ptr<Command> MakeWorkerCommand() { return std::make_unique<WorkerCommand>(); }

}  // namespace muster::internal
