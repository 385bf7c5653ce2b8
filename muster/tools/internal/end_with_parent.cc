#include "muster/tools/internal/end_with_parent.h"

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "muster/base/status.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/rpc/support/address.h"

namespace muster::internal {

absl::Status EndWithParent(int parent, std::string_view address) {
  if (getppid() != parent) return InvalidArgument("process ", parent, " did not start this one");
  MUSTER_ASSIGN_OR_RETURN(const Address parsed, Address::Parse(address));
  // PR_SET_PDEATHSIG would fire when the thread that started us ends, and a pipe would be kept open
  // by the parent's other children.
  StartThread([parent, socket = std::filesystem::path(parsed.path)] {
    while (getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (!socket.empty() && unlink(socket.c_str()) == 0) rmdir(socket.parent_path().c_str());
    std::_Exit(0);
  }).detach();
  return absl::OkStatus();
}

}  // namespace muster::internal
