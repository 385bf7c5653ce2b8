// The services that a worker has for cluster sessions.
#pragma once

#include <memory>

#include "muster/cluster/master/master_table.h"
#include "muster/service/internal/transport.h"

namespace muster::cluster::internal {

Door MakeMasterDoor(const std::shared_ptr<MasterTable>& masters);
Door MakeClusterDoor(const std::shared_ptr<MasterTable>& masters);

}  // namespace muster::cluster::internal
