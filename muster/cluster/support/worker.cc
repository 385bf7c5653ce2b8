#include "muster/cluster/support/worker.h"

#include "muster/cluster/internal/services.h"
#include "muster/cluster/master/remote_master.h"

namespace muster::cluster {

struct Worker::Parts {
  std::shared_ptr<internal::MasterTable> masters;
  std::vector<muster::internal::Service> services;
};

absl::StatusOr<Usage> GetUsage(const std::string& address, const RemoteOptions& remote) {
  return internal::GetRemoteUsage(address, remote);
}

absl::StatusOr<std::unique_ptr<Worker>> Worker::Create(const WorkerOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(auto host, internal::Host::Create(options));
  auto parts = std::make_unique<Parts>();
  parts->masters = std::make_shared<internal::MasterTable>(std::move(host));
  parts->services = {MakeMasterService(parts->masters), MakeClusterService(parts->masters)};
  return std::unique_ptr<Worker>(new Worker(std::move(parts)));
}

Worker::Worker(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Worker::~Worker() { parts_->masters->CloseAll(); }

std::vector<muster::internal::Service> Worker::services() const { return parts_->services; }

Usage Worker::usage() const { return parts_->masters->host()->usage(); }

}  // namespace muster::cluster
