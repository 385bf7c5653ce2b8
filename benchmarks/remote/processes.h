// Servers in processes of their own, and what a benchmark measures of them.
#pragma once

#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <fstream>
#include <functional>
#include <string>

#include "absl/time/clock.h"
#include "muster/base/text.h"

namespace muster::benchmarks {

// What a server's process tells this one, in memory that they share.
struct Report {
  void Announce(const std::string& listening) {
    listening.copy(address.data(), address.size() - 1);
    pid = getpid();
    ready = true;
  }

  pid_t pid = 0;
  std::array<char, 64> address{};
  std::atomic<bool> ready = false;
  std::atomic<size_t> references = 0;
};

// Runs `serve` in a process that ends with this one, and returns once it has announced its address.
// Call it before this process has threads.
inline const Report& Spawn(const std::function<void(Report&)>& serve) {
  void* const shared =
      mmap(nullptr, sizeof(Report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Report& report = *new (shared) Report;
  if (fork() != 0) {
    while (!report.ready) absl::SleepFor(absl::Milliseconds(5));
    return report;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  serve(report);
  while (true) pause();
}

inline double Seconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double ResidentMebibytes(pid_t pid) {
  double size = 0;
  double pages = 0;
  std::ifstream(Concat("/proc/", pid, "/statm")) >> size >> pages;
  return pages * getpagesize() / (1 << 20);
}

}  // namespace muster::benchmarks
