#include "muster/executors/internal/client_count.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"

namespace muster::internal {
namespace {

Pending<Value> RefuseZero(std::vector<Value> count, const CancelToken& /*cancel*/) {
  if (count[0].tensor().scalar<int64_t>() > 0) return std::move(count[0]);
  return InvalidArgument("the composing executor was given no num_clients, and its children have ",
                         "no clients; give it one, which may be 0");
}

}  // namespace

ClientCount::ClientCount(int64_t given)
    : count_(Cell::Finished(Value(std::max<int64_t>(given, 0)))) {}

ClientCount::ClientCount(Cell::Work ask) : ask_(std::move(ask)), count_(Cell::Derived({}, ask_)) {}

CellPointer ClientCount::ForParent() {
  const std::lock_guard lock(mutex_);
  if (const auto* const result = count_->result(); result != nullptr && !result->ok()) {
    count_ = Cell::Derived({}, ask_);
  }
  return count_;
}

CellPointer ClientCount::ForOwnUse() {
  return ask_ ? Cell::Derived({ForParent()}, RefuseZero) : ForParent();
}

}  // namespace muster::internal
