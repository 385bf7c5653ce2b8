#include "muster/tools/flags/device_flags.h"

#include "muster/base/status.h"
#include "muster/tools/flags/flag_values.h"

namespace muster::internal {

std::vector<Flag> DeviceFlags::After(std::vector<Flag> flags) {
  const std::vector<Flag> own = {
      {"--device", &name_, "cpu, cuda[:N] or opencl[:N]; `muster devices` lists them"},
      {"--device-memory", &memory_,
       "The most memory to take on the GPU, as in 8G; by default three quarters of it"},
      {"--precision", &options_.precision, "Of the GPU's products: float32, tf32 or bfloat16"},
      {"--allow-cpu", &options_.allow_cpu, "Run on the CPU the steps that the GPU cannot"}};
  return Joined({std::move(flags), Grouped("GPU", own)});
}

absl::Status DeviceFlags::ApplyTo(EngineOptions& engine) {
  if (memory_) {
    MUSTER_ASSIGN_OR_RETURN(options_.memory_budget, ParseBytes("--device-memory", *memory_));
  }
  MUSTER_ASSIGN_OR_RETURN(engine.device, OpenDevice(name_, options_));
  return absl::OkStatus();
}

}  // namespace muster::internal
