#include <sched.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "muster/base/internal/cgroup.h"
#include "muster/base/scheduler.h"

namespace muster {
namespace {

int CoresByAffinity() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

int Scheduler::UsableCores() {
  const double cores = std::min<double>(CoresByAffinity(), internal::CgroupCores());
  return std::max(1, static_cast<int>(std::ceil(cores)));
}

}  // namespace muster
