#include "muster/base/limits.h"

#include <limits>
#include <string_view>

#include "muster/base/status.h"
#include "muster/base/support/system/memory_limit.h"

namespace muster {
namespace {

constinit Limits current;

absl::Status ExpectWithin(std::string_view name, int64_t value, int64_t least,
                          int64_t most = std::numeric_limits<int64_t>::max()) {
  if (value < least) return InvalidArgument(name, " must be at least ", least, ", not ", value);
  if (value > most) return InvalidArgument(name, " must be at most ", most, ", not ", value);
  return absl::OkStatus();
}

absl::Status Validate(const Limits& limits) {
  constexpr Limits kDefault;
  constexpr int64_t kLeastMemory = 32 << 20;
  constexpr int64_t kDeepestCall = 200;  // Still fits a thread's stack.
  constexpr int64_t kMostCounted = int64_t{1} << 40;
  absl::Status status;
  if (limits.max_memory_bytes != 0) {
    status = ExpectWithin("max-memory, in bytes,", limits.max_memory_bytes, kLeastMemory);
  }
  status.Update(
      ExpectWithin("max-tensor", limits.max_tensor_bytes, 1024, kDefault.max_tensor_bytes));
  status.Update(ExpectWithin("max-nesting", limits.max_nesting, 4, kDefault.max_nesting));
  status.Update(ExpectWithin("max-tuple-elements", limits.max_tuple_elements, 1, kMostCounted));
  status.Update(ExpectWithin("max-graph-nodes", limits.max_graph_nodes, 1, int64_t{1} << 30));
  status.Update(ExpectWithin("max-call-depth", limits.max_call_depth, 1, kDeepestCall));
  status.Update(ExpectWithin("max-clients", limits.max_clients, 1, kMostCounted));
  if (!(limits.max_endless_seconds >= 0)) {
    status.Update(InvalidArgument("max-endless-seconds must not be negative"));
  }
  return status;
}

}  // namespace

absl::Status SetLimits(const Limits& limits) {
  MUSTER_RETURN_IF_ERROR(Validate(limits));
  current = limits;
  internal::ForgetMemoryHeadroom();
  return absl::OkStatus();
}

const Limits& GetLimits() { return current; }

}  // namespace muster
