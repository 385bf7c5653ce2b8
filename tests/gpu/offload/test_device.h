#pragma once

#include <cmath>
#include <cstdlib>
#include <memory>

#include "muster/gpu/devices.h"
#include "muster/values/value.h"
#include "tests/support/status.h"

namespace muster::testing {

// The first OpenCL device, or the one that MUSTER_TEST_DEVICE names.
inline std::shared_ptr<Accelerator> OpenTestDevice(const GpuOptions& options = {}) {
  const char* const name = std::getenv("MUSTER_TEST_DEVICE");
  return Must(OpenDevice(name != nullptr ? name : "opencl", options));
}

// Numbers from -1 to 1 that differ with the seed.
inline Tensor Wave(Shape shape, int seed) {
  Tensor tensor = Must(Tensor::Allocate(DType::kFloat32, std::move(shape)));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    tensor.mutable_data<float>()[i] = std::sin(static_cast<float>(i * (seed + 2) + seed));
  }
  return tensor;
}

// Floats must agree but for rounding, and all else exactly.
inline void CheckClose(const Value& given, const Value& expected) {
  REQUIRE(Must(given.GetType()) == Must(expected.GetType()));
  if (!given.is_tensor()) {
    const auto parts = [](const Value& x) { return x.is_tuple() ? x.elements() : x.members(); };
    for (size_t i = 0; i < parts(given).size(); ++i)
      CheckClose(parts(given)[i], parts(expected)[i]);
    return;
  }
  if (given.tensor().dtype() != DType::kFloat32) return [&] { CHECK(given == expected); }();
  int64_t different = 0;
  for (int64_t i = 0; i < given.tensor().size(); ++i) {
    const float wanted = expected.tensor().data<float>()[i];
    const float error = std::abs(given.tensor().data<float>()[i] - wanted);
    different += error <= 1e-4F * (1 + std::abs(wanted)) ? 0 : 1;
  }
  CHECK(different == 0);
}

}  // namespace muster::testing
