#include "muster/serving/internal/mailbox.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace muster::serving::internal {
namespace {

thread_local Cork* outermost = nullptr;

}  // namespace

void Mailbox::Add(std::vector<Rope> messages) {
  const std::lock_guard lock(mutex_);
  if (messages_.empty()) return messages_.swap(messages);
  std::ranges::move(messages, std::back_inserter(messages_));
}

void Mailbox::AddEnd(absl::Status end) {
  const std::lock_guard lock(mutex_);
  end_ = std::move(end);
}

void Mailbox::Flush() {
  if (outermost == nullptr) return FlushNow();
  std::vector<std::shared_ptr<Mailbox>>& held = outermost->held_;
  if (held.empty() || held.back().get() != this) held.push_back(shared_from_this());
}

// One thread sends at a time, and takes along what the others add meanwhile.
void Mailbox::FlushNow() {
  std::unique_lock lock(mutex_);
  if (std::exchange(sending_, true)) return;
  while (!messages_.empty() || end_) {
    std::vector<Rope> messages = std::exchange(messages_, {});
    std::optional<absl::Status> end = std::exchange(end_, std::nullopt);
    lock.unlock();
    send_(std::move(messages), std::move(end));
    lock.lock();
  }
  sending_ = false;
}

Cork::Cork() {
  if (outermost == nullptr) outermost = this;
}

Cork::~Cork() {
  if (outermost != this) return;
  outermost = nullptr;
  for (const std::shared_ptr<Mailbox>& mailbox : held_) mailbox->FlushNow();
}

}  // namespace muster::serving::internal
