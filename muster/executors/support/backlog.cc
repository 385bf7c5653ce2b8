#include "muster/executors/support/backlog.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace muster::internal {
namespace {

// Each entry holds a copy of this pointer, so its use count is the number of entries, plus one.
using Backlog = std::shared_ptr<const void>;

thread_local const Backlog* current_backlog = nullptr;

class BoundedExecutor final : public Executor {
 public:
  BoundedExecutor(std::shared_ptr<Executor> child, int64_t max_steps, absl::Status refusal)
      : child_(std::move(child)), max_steps_(max_steps), refusal_(std::move(refusal)) {}

  Handle CreateValue(Value value) override {
    return Counted([&] { return child_->CreateValue(std::move(value)); });
  }

  Handle CreateCall(Handle function, std::optional<Handle> argument,
                    const CallOptions& options) override {
    if (full() || IsRefused(function) || (argument && IsRefused(*argument))) return refused_;
    return Counted(
        [&] { return child_->CreateCall(std::move(function), std::move(argument), options); });
  }

  Handle CreateTuple(std::vector<Handle> elements, Names names) override {
    if (full() || std::ranges::any_of(elements, IsRefused)) return refused_;
    return Counted([&] { return child_->CreateTuple(std::move(elements), std::move(names)); });
  }

  Handle CreateSelection(Handle source, Selector selector) override {
    if (full() || IsRefused(source)) return refused_;
    return Counted([&] { return child_->CreateSelection(std::move(source), std::move(selector)); });
  }

  Pending<Value> Compute(Handle value, const CancelToken& cancel) override {
    if (IsRefused(value)) return refusal_;
    return child_->Compute(std::move(value), cancel);
  }

  void Close() override { child_->Close(); }

 private:
  struct Refused final : Handle::State {};

  static bool IsRefused(const Handle& handle) { return handle.As<Refused>() != nullptr; }
  bool full() const { return backlog_.use_count() > max_steps_; }

  Handle Counted(const auto& create) const {
    const Backlog* const outer = std::exchange(current_backlog, &backlog_);
    const auto leave = absl::MakeCleanup([outer] { current_backlog = outer; });
    return create();
  }

  const std::shared_ptr<Executor> child_;
  const int64_t max_steps_;
  const absl::Status refusal_;
  const Handle refused_{std::make_shared<Refused>()};
  const Backlog backlog_ = std::make_shared<char>();
};

}  // namespace

BacklogEntry::BacklogEntry() : backlog_(current_backlog != nullptr ? *current_backlog : nullptr) {}

std::shared_ptr<Executor> BoundBacklog(std::shared_ptr<Executor> child, int64_t max_steps,
                                       absl::Status refusal) {
  return std::make_shared<BoundedExecutor>(std::move(child), max_steps, std::move(refusal));
}

}  // namespace muster::internal
