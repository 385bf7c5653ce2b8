// Lets one message carry many calls or results.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "muster/serialization/support/writer.h"

namespace muster::serving::internal {

using ::muster::internal::Rope;

// Passes messages to a stream in the order in which they were added, and in as few sends as it can.
// Adding is cheap enough to do under the lock that decides that order. Safe on any thread.
class Mailbox : public std::enable_shared_from_this<Mailbox> {
 public:
  using Send = std::function<void(std::vector<Rope> messages, std::optional<absl::Status> end)>;

  explicit Mailbox(Send send) : send_(std::move(send)) {}

  void Add(std::vector<Rope> messages);
  void AddEnd(absl::Status end);

  // Sends what was added: now, or when this thread's Cork goes.
  void Flush();

 private:
  friend class Cork;
  void FlushNow();

  const Send send_;
  std::mutex mutex_;
  std::vector<Rope> messages_;
  std::optional<absl::Status> end_;
  bool sending_ = false;
};

// While one exists, this thread's flushes wait for the outermost to go. Nothing may sleep under it.
class Cork {
 public:
  Cork();
  Cork(const Cork&) = delete;
  Cork& operator=(const Cork&) = delete;
  ~Cork();

 private:
  friend class Mailbox;
  std::vector<std::shared_ptr<Mailbox>> held_;
};

}  // namespace muster::serving::internal
