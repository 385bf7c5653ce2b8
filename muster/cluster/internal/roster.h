// The tasks of a session, and their devices.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "muster/cluster/internal/lower_layers.h"
#include "muster/types/device_name.h"

namespace muster::cluster::internal {

inline constexpr int kMaxCpuDevices = 1024;
inline constexpr size_t kMaxMembers = 4096;

// A session numbers its members, and its master comes first.
inline constexpr int kMaster = 0;

struct Member {
  // As in "/job:worker/replica:0/task:1".
  std::string Name() const { return Concat("/job:", job, "/replica:0/task:", task); }

  std::string job;
  int task = 0;
  std::string address;
};

// Numbers the devices of a session, member by member. Immutable.
class Roster {
 public:
  struct Entry {
    DeviceName name;
    std::string full_name;
    int member = 0;
    int cpu = 0;
  };

  // `cpus` has a count for each member.
  Roster(const std::vector<Member>& members, const std::vector<int>& cpus);

  const std::vector<Entry>& devices() const { return devices_; }
  const Entry& operator[](int device) const { return devices_[device]; }

  // In order.
  std::vector<int> Matching(const DeviceName& request) const;

  // INVALID_ARGUMENT, with the devices that there are.
  absl::Status NoSuchDevice(std::string_view request) const;

 private:
  std::vector<Entry> devices_;
};

}  // namespace muster::cluster::internal
