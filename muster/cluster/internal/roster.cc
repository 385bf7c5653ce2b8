#include "muster/cluster/internal/roster.h"

#include <algorithm>

namespace muster::cluster::internal {

DeviceName NameOfDevice(const Member& member, int number, int64_t cpus) {
  DeviceName name = DeviceName::Cpu(member.job, member.task, number < cpus ? number : 0);
  if (number >= cpus) name.type = "GPU";
  return name;
}

Roster::Roster(const std::vector<Member>& members, const Census& census) {
  for (int member = 0; member < std::ssize(members); ++member) {
    const int64_t cpus = census.cpus[member];
    const bool has_gpu = std::ranges::count(census.members_with_gpu, member) > 0;
    for (int number = 0; number < cpus + (has_gpu ? 1 : 0); ++number) {
      const DeviceName name = NameOfDevice(members[member], number, cpus);
      devices_.push_back({name, name.ToString(), member, number});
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
