#include <algorithm>
#include <limits>

#include "muster/base/status.h"
#include "muster/executors/observer.h"
#include "muster/learning/file_resolver.h"
#include "muster/service/server.h"
#include "muster/tools/commands/commands.h"
#include "muster/tools/flags/cluster_flags.h"
#include "muster/tools/flags/limit_flags.h"
#include "muster/tools/flags/listen_flags.h"
#include "muster/tools/flags/pool_flags.h"
#include "muster/tools/flags/tls_flags.h"
#include "muster/tools/internal/end_with_parent.h"
#include "muster/tools/internal/server_process.h"

namespace muster::internal {
namespace {

class WorkerCommand final : public Command {
 public:
  std::vector<Flag> Flags() override {
    const std::vector<Flag> for_dialling = {
        {"--tls-ca", &workers_ca_,
         "The CA that signed the certificates of --workers and of peers; by default the client "
         "CA"},
        {"--pool-tls-cert", &to_pool_.certificate_file,
         "The certificate to show --workers and peers; by default this worker's"},
        {"--pool-tls-key", &to_pool_.key_file, "Its private key"}};
    const std::vector<Flag> own = {
        {"--parent", &parent_, "End when the parent process, which has this id, does", {{0, 1e9}}},
        {"--warn-non-finite", &warn_non_finite_,
         "Log the first client that brings NaN or infinity to an aggregate"},
        {"--lease", &lease_seconds_, "Seconds that a silent session is kept", {{0.1, 86400}}}};
    const std::vector<Flag> for_tff = {
        {"--tff-sequence-lists", &options_.tff_sequence_lists,
         "Return sequences as lists alone, as TFF 0.88 and later read them"},
        {"--grpc_max_message_length_megabytes",
         &max_message_megabytes_,
         "The largest request, in MiB; gRPC allows at most 2047",
         {{1, 1e9}}},
        {"--max_concurrent_computation_calls", &most_threads_,
         "As TFF's worker has it: if above 0, the most compute threads"}};
    // The process checks that its outputs replace no input, so it must see every flag.
    return process_.After(Joined({listen_.Before(Joined({own, Grouped("TLS", for_dialling)})),
                                  pool_.After({}), Grouped("TFF's client", for_tff),
                                  cluster_.After({}), server_limits_.After(limits_.After({}))}));
  }

  absl::Status Run() override {
    MUSTER_RETURN_IF_ERROR(limits_.Apply());
    MUSTER_RETURN_IF_ERROR(server_limits_.Apply());
    MUSTER_RETURN_IF_ERROR(process_.Start());
    MUSTER_RETURN_IF_ERROR(CompleteOptions());
    if (parent_ > 0) MUSTER_RETURN_IF_ERROR(EndWithParent(parent_, options_.address));
    MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<ExecutorFactory> factory, MakeFactory());
    MUSTER_ASSIGN_OR_RETURN(std::unique_ptr<Server> server,
                            cluster_.StartServer(factory, options_, TlsToWorkers()));
    const auto status = [&] { return ReadProcessStatus(server->stats(), options_.engine); };
    return process_.ServeUntilStopped(server->address(), status, [&] { server.reset(); });
  }

 private:
  std::optional<TlsOptions> TlsToWorkers() const {
    TlsOptions to_workers =
        (to_pool_.certificate_file + to_pool_.key_file).empty() ? listen_.tls() : to_pool_;
    to_workers.ca_file = workers_ca_.empty() ? listen_.tls().ca_file : workers_ca_;
    return TlsIfNamed(to_workers);
  }

  absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeFactory() const {
    return pool_.MakeFactory({.engine = options_.engine,
                              .data_resolver = MakeFileResolver(options_.engine.data_root),
                              .observer = warn_non_finite_ ? MakeNonFiniteWarner() : nullptr},
                             TlsToWorkers());
  }

  absl::Status CompleteOptions() {
    MUSTER_RETURN_IF_ERROR(listen_.Apply(most_threads_, cluster_.OwnPort()));
    // A coordinator gives its drivers the data of its workers, which take them for its own user.
    options_.own_user_only = !options_.engine.data_root.empty() || pool_.has_workers();
    options_.lease = absl::Seconds(lease_seconds_);
    options_.max_message_bytes = static_cast<int>(
        std::min<int64_t>(max_message_megabytes_ << 20, std::numeric_limits<int>::max()));
    return absl::OkStatus();
  }

  std::string workers_ca_;
  TlsOptions to_pool_;
  int parent_ = 0;
  PoolFlags pool_;
  ClusterFlags cluster_;
  ServerProcess process_;
  bool warn_non_finite_ = false;
  double lease_seconds_ = absl::ToDoubleSeconds(ServerOptions().lease);
  int64_t max_message_megabytes_ = 2047;
  int most_threads_ = -1;
  ServerOptions options_;
  ListenFlags listen_{options_};
  LimitFlags limits_;
  ServerLimitFlags server_limits_{options_};
};

}  // namespace

std::unique_ptr<Command> MakeWorkerCommand() { return std::make_unique<WorkerCommand>(); }

}  // namespace muster::internal
