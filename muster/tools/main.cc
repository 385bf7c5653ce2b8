#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <exception>

#include "absl/synchronization/mutex.h"
#include "muster/base/support/log.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/tools/internal/command.h"

namespace {

// If the program was started with a standard stream closed, the first file or socket that it opens
// would take that number, and get what is printed. Writes to the stand-in fail, as they should.
void OccupyClosedStandardStreams() {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

// A thread of ours may be the first to need the timers' thread or descriptors. It has no caller to
// fail, and a limit that is too low is no reason to dump core.
void ExitWhenLimitIsUncaught() {
  static const std::terminate_handler usual = std::set_terminate([] {
    try {
      if (std::current_exception()) throw;
    } catch (const muster::internal::ProcessLimitReached& error) {
      muster::internal::Log(muster::internal::LogLevel::kError, error.what());
      std::_Exit(1);
    } catch (...) {
      usual();
    }
    usual();
  });
}

}  // namespace

int main(int argc, char** argv) {
  OccupyClosedStandardStreams();
  muster::internal::RaiseDescriptorLimit();
  ExitWhenLimitIsUncaught();
  // Every failure of gRPC reaches the user as a status, which its own log would only repeat.
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe): no thread yet.
  // gRPC 1.51 then reads into small buffers, which are reused, and not into megabytes of fresh
  // pages.
  setenv("GRPC_EXPERIMENTS", "tcp_read_chunks", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe)
  // Debian's Abseil would otherwise record the order of every lock that gRPC takes.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return muster::internal::RunCommandLine(argc, argv);
}
