// Resources that are used away from their device, as by a loop that reads two tasks' variables. The
// resource stays, a ForeignHandle stands for it, and each op on that is sent to its device.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "muster/base/random_key.h"
#include "muster/cluster/internal/lower_layers.h"
#include "muster/engine/op_table.h"
#include "muster/types/device_name.h"

namespace muster::cluster::internal {

struct ForeignHandle final : Object {
  ForeignHandle(DeviceName device, uint64_t id) : device(std::move(device)), id(id) {}

  const DeviceName device;
  const uint64_t id;
};

bool HasForeignHandle(std::span<const Tensor> tensors);

// The same ops, without fusion, of which the stateful ones are forwarded if they are given a
// foreign handle or have kHomeAttr.
std::shared_ptr<const OpTable> MakeForwardingOps(const OpTable& ops);

// The resources of one device that one session has let out. Safe on any thread.
class HandleTable {
 public:
  explicit HandleTable(DeviceName device) : device_(std::move(device)) {}

  // Replaces a resource of this device by a foreign handle, and leaves any other tensor alone.
  void Export(Tensor& tensor);

  // The reverse.
  absl::Status Import(Tensor& tensor);

 private:
  // Of the resources that nothing else holds, only this many of the newest are kept.
  static constexpr size_t kMostUnheld = 1024;

  const DeviceName device_;
  std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<Object>> objects_;
  absl::flat_hash_map<const Object*, uint64_t> ids_;
  // Starts at random, since another session may meet a handle in shared state.
  uint64_t last_id_ = RandomKey::Fresh().low >> 8;
};

}  // namespace muster::cluster::internal
