#pragma once

#include "muster/gpu/drivers/driver.h"

namespace muster::gpu {

absl::StatusOr<std::vector<DeviceInfo>> ListCudaDevices();
absl::StatusOr<std::shared_ptr<Driver>> OpenCudaDriver(const DeviceInfo& device,
                                                       const DriverOptions& options);

}  // namespace muster::gpu
