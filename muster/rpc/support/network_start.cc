#include "muster/rpc/support/network_start.h"

#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "muster/base/status.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/rpc/internal/grpc_support.h"

namespace muster::internal {

absl::Status CheckRoomForNetwork() {
  static std::mutex mutex;
  static pid_t passed_in = 0;
  const std::lock_guard lock(mutex);
  if (passed_in == getpid()) return absl::OkStatus();
  if (passed_in != 0) {
    return FailedPrecondition(
        "this process was forked after Muster started to use the network, which gRPC cannot go on "
        "with; fork before the first connection, or start the child with exec (in Python, "
        "'spawn')");
  }

  // gRPC's poller and our timers take five between them. The rest are for a first connection, the
  // look-up of its name, and a file.
  constexpr int kDescriptors = 12;
  MUSTER_RETURN_IF_ERROR(CheckFreeDescriptors(kDescriptors));

  // gRPC 1.51 starts a pool that follows the machine's cores, whatever this process may use, and
  // six threads for timers and look-ups. We need the network threads of a client and of a server,
  // and one each for accepting, timers, computing and blocking.
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  const int grpc_threads = std::clamp(cores, 2, 32) + 6;
  MUSTER_RETURN_IF_ERROR(CheckFreeThreads(grpc_threads + 2 * Poller::ThreadCount() + 4));
  passed_in = getpid();
  return absl::OkStatus();
}

}  // namespace muster::internal
