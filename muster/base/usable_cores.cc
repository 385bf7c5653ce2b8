#include <sched.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <thread>

#include "muster/base/scheduler.h"

namespace muster {
namespace {

constexpr double kNoQuota = std::numeric_limits<double>::infinity();

int CoresByAffinity() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
  return static_cast<int>(std::thread::hardware_concurrency());
}

// An unlimited quota is written "max" or -1.
double Quota(std::istream& microseconds, std::istream& period) {
  double allowed = 0;
  double of = 0;
  return microseconds >> allowed && period >> of && allowed > 0 && of > 0 ? allowed / of : kNoQuota;
}

double CgroupV1Quota() {
  std::ifstream microseconds("/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
  std::ifstream period("/sys/fs/cgroup/cpu/cpu.cfs_period_us");
  return Quota(microseconds, period);
}

// The tightest quota of this process's group and its ancestors.
double CgroupV2Quota() {
  std::ifstream groups("/proc/self/cgroup");
  std::filesystem::path group;
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::/")) group = line.substr(4);
  }
  double quota = kNoQuota;
  for (;; group = group.parent_path()) {
    std::ifstream limits("/sys/fs/cgroup" / group / "cpu.max");
    quota = std::min(quota, Quota(limits, limits));
    if (!group.has_relative_path()) return quota;
  }
}

}  // namespace

int Scheduler::UsableCores() {
  const double cores =
      std::min({static_cast<double>(CoresByAffinity()), CgroupV1Quota(), CgroupV2Quota()});
  return std::max(1, static_cast<int>(std::ceil(cores)));
}

}  // namespace muster
