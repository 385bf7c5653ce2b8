#include <cstdio>

#include "absl/strings/str_format.h"
#include "muster/base/scheduler.h"
#include "muster/base/support/escape.h"
#include "muster/base/support/log.h"
#include "muster/gpu/devices.h"
#include "muster/tools/commands/commands.h"

namespace muster::internal {
namespace {

class DevicesCommand final : public Command {
 public:
  absl::Status Run() override {
    absl::PrintF("%-9s %d cores\n", "cpu", Scheduler::UsableCores());
    const DeviceList list = ListDevices();
    for (const DeviceDescription& device : list.devices) {
      absl::PrintF("%-9s %s, %.1f GiB\n", device.name, EscapeForOneLine(device.model),
                   static_cast<double>(device.memory_bytes) / 0x1p30);
    }
    std::fflush(stdout);
    for (const std::string& problem : list.problems) LogInfo(problem);
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Command> MakeDevicesCommand() { return std::make_unique<DevicesCommand>(); }

}  // namespace muster::internal
