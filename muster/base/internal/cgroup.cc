#include "muster/base/internal/cgroup.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

namespace muster::internal {
namespace {

using std::filesystem::path;

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

// No limit is written "max" or -1.
double ReadLimit(std::istream& in) {
  double limit = 0;
  return in >> limit && limit > 0 ? limit : kUnlimited;
}

double ReadLimit(const path& file) {
  std::ifstream in(file);
  return ReadLimit(in);
}

double Share(double allowed, double period) {
  return period == kUnlimited ? kUnlimited : allowed / period;
}

// `controller` is one of version 1's, or empty for version 2. In a container the groups above its
// own have no folder, which reads as no limit.
double Tightest(const std::string& controller, double (*limit_in)(const path& folder)) {
  std::ifstream groups("/proc/self/cgroup");
  path group;
  for (std::string line; std::getline(groups, line);) {
    const size_t names = line.find(':') + 1;
    const size_t end = line.find(":/", names);
    if (end == std::string::npos) continue;
    const std::string listed = "," + line.substr(names, end - names) + ",";
    if (listed.find("," + controller + ",") != std::string::npos) group = line.substr(end + 2);
  }
  double limit = kUnlimited;
  for (;; group = group.parent_path()) {
    limit = std::min(limit, limit_in(path("/sys/fs/cgroup") / controller / group));
    if (!group.has_relative_path()) return limit;
  }
}

}  // namespace

double CgroupCores() {
  const auto version1 = [](const path& folder) {
    return Share(ReadLimit(folder / "cpu.cfs_quota_us"), ReadLimit(folder / "cpu.cfs_period_us"));
  };
  const auto version2 = [](const path& folder) {
    std::ifstream in(folder / "cpu.max");
    const double allowed = ReadLimit(in);
    return Share(allowed, ReadLimit(in));
  };
  return std::min(Tightest("cpu", version1), Tightest("", version2));
}

double CgroupMemoryBytes() {
  return std::min(
      Tightest("memory", [](const path& in) { return ReadLimit(in / "memory.limit_in_bytes"); }),
      Tightest("", [](const path& in) { return ReadLimit(in / "memory.max"); }));
}

}  // namespace muster::internal
