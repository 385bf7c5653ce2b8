#pragma once

#include "muster/gpu/drivers/driver.h"

namespace muster::gpu {

absl::StatusOr<std::vector<DeviceInfo>> ListOpenClDevices();
absl::StatusOr<std::shared_ptr<Driver>> OpenOpenClDriver(const DeviceInfo& device,
                                                         const DriverOptions& options);

}  // namespace muster::gpu
