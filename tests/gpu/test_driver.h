#pragma once

#include <cstdlib>
#include <memory>
#include <string_view>

#include "muster/gpu/drivers/driver.h"
#include "tests/support/status.h"

namespace muster::testing {

// The first OpenCL device, or with MUSTER_TEST_DEVICE=cuda the first of CUDA.
inline gpu::DeviceInfo TestDevice() {
  const char* const name = std::getenv("MUSTER_TEST_DEVICE");
  const bool cuda = name != nullptr && std::string_view(name) == "cuda";
  return Must(gpu::ListDevices(cuda ? gpu::Api::kCuda : gpu::Api::kOpenCl)).at(0);
}

// One driver for all tests, so that they share its kernels. It is never destroyed, since the
// vendor's library may have shut down by the time that static objects are.
inline const std::shared_ptr<gpu::Driver>& TestDriver() {
  static const auto* const driver = new std::shared_ptr(Must(gpu::OpenDriver(TestDevice())));
  return *driver;
}

}  // namespace muster::testing
