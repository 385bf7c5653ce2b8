#include "muster/executors/passes/gathered_members.h"

#include <algorithm>
#include <utility>

#include "muster/base/support/system/memory_limit.h"

namespace muster::internal {
namespace {

// An allocation below this size is not checked against the memory limit when it is made.
constexpr size_t kSmallBytes = size_t{256} << 10;

}  // namespace

absl::Status GatheredMembers::Charge(size_t bytes) {
  charged_bytes_ += bytes;
  return charged_bytes_ < kSmallBytes || HasMemoryFor(bytes) ? absl::OkStatus()
                                                             : MemoryLimitError();
}

absl::Status GatheredMembers::Put(int64_t offset, Value member) {
  if (members_.empty()) {
    MUSTER_RETURN_IF_ERROR(Charge(num_clients_ * sizeof(Value)));
    members_.reserve(num_clients_);
  }
  // A larger member was checked as it was made, or is shared.
  MUSTER_RETURN_IF_ERROR(Charge(std::min(member.MemorySize(), kSmallBytes)));
  if (std::ssize(members_) <= offset) members_.resize(offset + 1);
  members_[offset] = std::move(member);
  return absl::OkStatus();
}

}  // namespace muster::internal
