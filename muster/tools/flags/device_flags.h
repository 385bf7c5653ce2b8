#pragma once

#include <optional>
#include <string>
#include <vector>

#include "muster/engine/engine_options.h"
#include "muster/gpu/devices.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

// --device and the flags that go with it.
class DeviceFlags {
 public:
  // The command's own flags, and then these.
  std::vector<Flag> After(std::vector<Flag> flags);

  // Opens the device, if one is named, and gives it to the engine.
  absl::Status ApplyTo(EngineOptions& engine);

 private:
  std::string name_ = "cpu";
  std::optional<std::string> memory_;
  GpuOptions options_;
};

}  // namespace muster::internal
