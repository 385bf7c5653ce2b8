// The system's limits on this process's file descriptors and threads.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

namespace muster::internal {

// Its text names the limit. StatusFromCurrentException makes it a RESOURCE_EXHAUSTED.
struct ProcessLimitReached final : std::runtime_error {
  explicit ProcessLimitReached(const absl::Status& status)
      : std::runtime_error(std::string(status.message())) {}
};

// The most descriptors that the process may have open: its soft limit.
int64_t DescriptorLimit();

// Raises the soft limit to the hard one. The usual 1,024 is low only for the sake of select().
void RaiseDescriptorLimit();

// A RESOURCE_EXHAUSTED that names the limit.
absl::Status DescriptorLimitError();

// Each takes that many for a moment, and fails with RESOURCE_EXHAUSTED if it cannot.
absl::Status CheckFreeDescriptors(int count);
absl::Status CheckFreeThreads(int count);

// Throws ProcessLimitReached if the system refuses the thread.
std::thread StartThread(absl::AnyInvocable<void()> body);

}  // namespace muster::internal
