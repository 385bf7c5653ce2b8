#include <cstdlib>

#include "absl/synchronization/mutex.h"
#include "muster/tools/internal/command.h"

int main(int argc, char** argv) {
  // Every failure of gRPC reaches the user as a status, which its own log would only repeat.
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe): no thread yet.
  // gRPC 1.51 then reads into small buffers, which are reused, and not into megabytes of fresh
  // pages.
  setenv("GRPC_EXPERIMENTS", "tcp_read_chunks", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe)
  // Debian's Abseil would otherwise record the order of every lock that gRPC takes.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return muster::internal::RunCommandLine(argc, argv);
}
