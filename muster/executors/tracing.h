// Recording the calls that pass through a point of a stack.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "muster/executors/executor.h"

namespace muster {

// The most recent calls, in the order in which they ended. Safe on any thread.
class Trace {
 public:
  struct Event {
    std::string_view method;       // Such as "CreateCall". The text is static.
    uint64_t value = 0;            // The number of the value that was made or computed, from 1.
    std::vector<uint64_t> inputs;  // The numbers of the values that it was made from.
    absl::Time start;
    absl::Duration duration;  // For Compute, until the result arrived.
    absl::Status status;
  };

  explicit Trace(size_t max_events = 100'000) : max_events_(max_events) {}

  void Add(Event event);
  std::vector<Event> events() const;

 private:
  const size_t max_events_;
  mutable std::mutex mutex_;
  std::deque<Event> events_;
};

// Forwards every call to `child`, and adds it to `trace`. Neither may be null. A direct call is
// recorded as the CreateValue, CreateCall and Compute calls that it stands for.
std::shared_ptr<Executor> MakeTracingExecutor(std::shared_ptr<Executor> child,
                                              std::shared_ptr<Trace> trace);

}  // namespace muster
