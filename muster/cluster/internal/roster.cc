#include "muster/cluster/internal/roster.h"

#include <algorithm>

namespace muster::cluster::internal {

Roster::Roster(const std::vector<Member>& members, const std::vector<int>& cpus) {
  for (int member = 0; member < std::ssize(members); ++member) {
    for (int cpu = 0; cpu < cpus[member]; ++cpu) {
      const DeviceName name = DeviceName::Cpu(members[member].job, members[member].task, cpu);
      devices_.push_back({name, name.ToString(), member, cpu});
    }
  }
}

std::vector<int> Roster::Matching(const DeviceName& request) const {
  std::vector<int> matching;
  for (int device = 0; device < std::ssize(devices_); ++device) {
    if (request.Matches(devices_[device].name)) matching.push_back(device);
  }
  return matching;
}

absl::Status Roster::NoSuchDevice(std::string_view request) const {
  constexpr size_t kMostListed = 40;  // More would not fit in a status.
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(devices_.size(), kMostListed); ++i) {
    names.push_back(devices_[i].full_name);
  }
  if (devices_.size() > kMostListed) {
    names.push_back(Concat("and ", devices_.size() - kMostListed, " more"));
  }
  return InvalidArgument("there is no device ", Quote(request), "; the devices are ",
                         Join(names, ", "));
}

}  // namespace muster::cluster::internal
