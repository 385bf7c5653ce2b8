#include "muster/executors/factory.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <utility>

#include "muster/base/limits.h"
#include "muster/base/status.h"

namespace muster {
namespace {

absl::Status CountClients(const Value& value, std::optional<int64_t>& count) {
  if (!value.HasPlacement()) return absl::OkStatus();
  if (value.is_tuple()) {
    for (const Value& element : value.elements())
      MUSTER_RETURN_IF_ERROR(CountClients(element, count));
  } else if (!value.all_equal()) {
    const int64_t members = std::ssize(value.members());
    if (count && *count != members) {
      return InvalidArgument("lists of clients differ in length: ", *count, " and ", members);
    }
    count = members;
  }
  return absl::OkStatus();
}

absl::Status Validate(const Cardinalities& cardinalities) {
  for (const auto& [placement, count] : cardinalities) {
    if (placement != Placement::kServer && placement != Placement::kClients) {
      return InvalidArgument("unknown placement number ", static_cast<int>(placement));
    }
    if (count < 1) {
      return InvalidArgument("the cardinality of ", placement, " must be at least 1, but is ",
                             count);
    }
    if (count > GetLimits().max_clients) {
      return ResourceExhausted(count, " clients are above the limit of ", GetLimits().max_clients,
                               " (max-clients)");
    }
  }
  return absl::OkStatus();
}

class CachingFactory final : public ExecutorFactory {
 public:
  CachingFactory(StackFunction make_stack, size_t max_stacks)
      : make_stack_(std::move(make_stack)), max_stacks_(max_stacks) {}

  absl::StatusOr<std::shared_ptr<Executor>> Create(const Cardinalities& cardinalities) override
      try {
    MUSTER_RETURN_IF_ERROR(Validate(cardinalities));
    Stacks dropped;  // Declared before the lock, so that a stack is destroyed outside it.
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(stacks_, cardinalities, &Stacks::value_type::first);
    if (found != stacks_.end()) {
      stacks_.splice(stacks_.begin(), stacks_, found);
      return found->second;
    }
    MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<Executor> stack, make_stack_(cardinalities));
    if (!stack) return absl::InternalError("the function that makes stacks returned null");
    stacks_.emplace_front(cardinalities, stack);
    if (stacks_.size() > max_stacks_)
      dropped.splice(dropped.end(), stacks_, std::prev(stacks_.end()));
    return stack;
  } catch (...) {
    return StatusFromCurrentException();
  }

  void CleanUp() override {
    std::unique_lock lock(mutex_);
    const Stacks stacks = std::exchange(stacks_, {});
    lock.unlock();
    for (const auto& [cardinalities, stack] : stacks) stack->Close();
  }

 private:
  using Stacks = std::list<std::pair<Cardinalities, std::shared_ptr<Executor>>>;

  const StackFunction make_stack_;
  const size_t max_stacks_;
  std::mutex mutex_;
  Stacks stacks_;  // The most recently used comes first.
};

}  // namespace

absl::StatusOr<Cardinalities> InferCardinalities(const Value& value) {
  std::optional<int64_t> count;
  MUSTER_RETURN_IF_ERROR(CountClients(value, count));
  return count.value_or(0) > 0 ? Cardinalities{{Placement::kClients, *count}} : Cardinalities();
}

std::shared_ptr<ExecutorFactory> MakeExecutorFactory(StackFunction make_stack, size_t max_stacks) {
  return std::make_shared<CachingFactory>(std::move(make_stack), max_stacks);
}

}  // namespace muster
