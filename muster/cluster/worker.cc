#include "muster/cluster/worker.h"

#include <utility>

#include "muster/cluster/internal/services.h"
#include "muster/cluster/master/remote_master.h"
#include "muster/service/support/rpc_service.h"

namespace muster::cluster {
namespace {

class WorkerService final : public RpcService {
 public:
  explicit WorkerService(std::shared_ptr<internal::Host> host)
      : masters_(std::make_shared<internal::MasterTable>(std::move(host))) {}
  ~WorkerService() override { masters_->CloseAll(); }

  std::vector<muster::internal::Service> services() override {
    return {MakeMasterService(masters_), MakeClusterService(masters_)};
  }

 private:
  const std::shared_ptr<internal::MasterTable> masters_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<RpcService>> MakeWorkerService(const WorkerOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(auto host, internal::Host::Create(options));
  return std::make_shared<WorkerService>(std::move(host));
}

absl::StatusOr<std::unique_ptr<Server>> StartWorker(const WorkerOptions& options,
                                                    const ServerOptions& server) {
  MUSTER_ASSIGN_OR_RETURN(auto service, MakeWorkerService(options));
  MUSTER_ASSIGN_OR_RETURN(auto factory,
                          MakeLocalExecutorFactory({.engine = options.devices.engine}));
  return Server::Start(std::move(factory), server, {std::move(service)});
}

absl::StatusOr<Usage> GetUsage(const std::string& address, const RemoteOptions& remote) {
  return internal::GetRemoteUsage(address, remote);
}

}  // namespace muster::cluster
