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

// Asks a task for its devices, if it is empty, or else gives it every member's.
struct Census {
  std::vector<int64_t> cpus;
  std::vector<int64_t> members_with_gpu;
};

// The full name of one of a member's devices. The one after its last CPU is its GPU.
DeviceName NameOfDevice(const Member& member, int number, int64_t cpus);

// Numbers the devices of a session, member by member. Immutable.
class Roster {
 public:
  struct Entry {
    DeviceName name;
    std::string full_name;
    int member = 0;
    int number = 0;  // Among its member's devices, of which the CPUs come first.
  };

  // The census has a count of CPUs for each member, and names those that have a GPU.
  Roster(const std::vector<Member>& members, const Census& census);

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
