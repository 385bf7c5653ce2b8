#pragma once

namespace muster::internal {

// What this process's control group and its ancestors allow it: the least of them, or infinity.
double CgroupCores();
double CgroupMemoryBytes();

}  // namespace muster::internal
