// The services that a worker has for cluster sessions.
#pragma once

#include <memory>

#include "muster/cluster/master/master_table.h"
#include "muster/rpc/support/transport.h"

namespace muster::cluster::internal {

Service MakeMasterService(const std::shared_ptr<MasterTable>& masters);
Service MakeClusterService(const std::shared_ptr<MasterTable>& masters);

}  // namespace muster::cluster::internal
