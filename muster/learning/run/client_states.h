// The state that each client keeps from round to round.
#pragma once

#include <cstdint>
#include <cstdio>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/values/value.h"

namespace muster::internal {

// All states have one type and so one size. Each lies in a numbered slot, in memory or in one file,
// and a client that has never trained has none. A new state goes into a free slot, and its client's
// old slot is freed only when no checkpoint needs it. So a round that fails or crashes spoils
// nothing, and a checkpoint costs only the cohort's states and an index.
class ClientStates {
 public:
  // With a `folder` of checkpoints, every slot is in a file there. Otherwise the first slots take
  // up to `memory` bytes, and the others are in a temporary file.
  ClientStates(Value first, std::string folder, int64_t memory);

  bool empty() const { return first_tensors_.empty(); }
  int64_t state_bytes() const { return state_bytes_; }
  const Value& first() const { return first_; }

  // As of the last Commit. Fails with DATA_LOSS if the file is damaged.
  absl::StatusOr<Value> Get(int64_t client) const;

  // A client's next state, at most once between two calls of Commit or Abandon.
  absl::Status Stage(int64_t client, Value state);
  void Commit();
  void Abandon();

  // Puts the file on the disk, and gives the index for a checkpoint. Call OnSaved once that
  // checkpoint is on the disk too.
  absl::StatusOr<Value> Sync();
  void OnSaved();
  absl::Status Restore(const Value& index, int64_t clients);

 private:
  struct Entry {
    int64_t slot = 0;
    uint64_t checksum = 0;  // If it is in the file.
  };

  absl::Status OpenFile();
  int64_t OffsetOf(int64_t slot) const { return (slot - memory_slots_) * state_bytes_; }
  void Free(int64_t slot);

  Value first_;
  std::vector<Tensor> first_tensors_;
  Type type_;
  int64_t state_bytes_;
  std::string folder_;
  int64_t memory_slots_;

  std::map<int64_t, Entry> current_;  // By client.
  std::map<int64_t, Entry> staged_;
  std::set<int64_t> free_;
  int64_t slots_ = 0;
  // Slots that were replaced since the last checkpoint, and those that only the one before it has.
  std::vector<int64_t> replaced_;
  std::vector<int64_t> expiring_;

  std::vector<Value> memory_;  // By slot.
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, nullptr};
};

}  // namespace muster::internal
