#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "muster/values/value.h"

namespace muster::internal {

// The members of a sink that does not fold, which may arrive in any order. A client's small result
// is never refused when it is made, so their sum is held under the memory limit here.
class GatheredMembers {
 public:
  explicit GatheredMembers(int64_t num_clients) : num_clients_(num_clients) {}

  // Fails with RESOURCE_EXHAUSTED: the first time, if even a scalar for each client is too much.
  absl::Status Put(int64_t offset, Value member);

  // Leaves none.
  std::vector<Value> Take() { return std::move(members_); }

 private:
  absl::Status Charge(size_t bytes);

  int64_t num_clients_;
  std::vector<Value> members_;
  size_t charged_bytes_ = 0;
};

}  // namespace muster::internal
