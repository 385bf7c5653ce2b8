#include "muster/base/support/system/process_limits.h"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <limits>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

// The system's answer is the same for each limit that a new thread can meet.
absl::Status ThreadLimitError() {
  rlimit limit{};
  getrlimit(RLIMIT_NPROC, &limit);
  const std::string value = limit.rlim_cur == RLIM_INFINITY ? "unlimited" : Concat(limit.rlim_cur);
  return ResourceExhausted(
      "cannot start a thread: raise the user's limit on threads and processes ",
      "(ulimit -u, which is ", value,
      "), the cgroup's (pids.max), or that on address space (ulimit -v)");
}

}  // namespace

int64_t DescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, std::numeric_limits<int>::max()));
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::Status DescriptorLimitError() {
  return ResourceExhausted("too few file descriptors are free under the limit of ",
                           DescriptorLimit(), " open files (ulimit -n)");
}

absl::Status CheckFreeDescriptors(int count) {
  std::vector<int> taken;
  while (std::ssize(taken) < count) {
    const int descriptor = eventfd(0, EFD_CLOEXEC);
    if (descriptor < 0) break;
    taken.push_back(descriptor);
  }
  for (const int descriptor : taken) close(descriptor);
  return std::ssize(taken) == count ? absl::OkStatus() : DescriptorLimitError();
}

absl::Status CheckFreeThreads(int count) {
  std::mutex gate;  // Keeps the threads alive until all have started.
  std::unique_lock closed(gate);
  std::vector<std::thread> threads;
  threads.reserve(count);
  absl::Status status;
  try {
    while (std::ssize(threads) < count) {
      threads.push_back(StartThread([&gate] { const std::lock_guard pass(gate); }));
    }
  } catch (...) {
    status = Annotate(StatusFromCurrentException(), count, " more are needed");
  }
  closed.unlock();
  for (std::thread& thread : threads) thread.join();
  return status;
}

std::thread StartThread(absl::AnyInvocable<void()> body) try {
  return std::thread(std::move(body));
} catch (const std::system_error&) {
  throw ProcessLimitReached(ThreadLimitError());
}

}  // namespace muster::internal
