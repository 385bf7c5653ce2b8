#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "muster/base/cancellation.h"
#include "muster/base/pending.h"
#include "muster/values/value.h"

namespace muster::internal {

class Cell;
using CellPointer = std::shared_ptr<Cell>;

// A value that is computed when someone waits for it, and then kept. A finished cell lets go of its
// inputs. Work stops when the last waiter is cancelled, and starts afresh for the next. Chains of
// any length are started, finished, cancelled and freed without recursion. Safe on any thread.
//
// Its states are: undefined; idle, with a definition; running, with an attempt and waiters; and
// finished, with a result. A running cell that loses its last waiter is idle again.
class Cell {
 public:
  // Gets the values of the inputs. It may be called again after it was cancelled.
  using Work = std::function<Pending<Value>(std::vector<Value> inputs, const CancelToken& cancel)>;

  enum class OnFailedInput : uint8_t {
    kFail,    // The cell fails as its first failed input does, and the work is skipped.
    kProceed  // The work runs once all have finished. It gets no values, and asks the cells itself.
  };

  static CellPointer Finished(absl::StatusOr<Value> result);
  static CellPointer Derived(std::vector<CellPointer> inputs, Work work,
                             OnFailedInput policy = OnFailedInput::kFail);

  // A cell whose work is not known yet. Define it once, before anyone waits for it.
  static CellPointer Undefined() { return std::make_shared<Cell>(); }
  void Define(std::vector<CellPointer> inputs, Work work,
              OnFailedInput policy = OnFailedInput::kFail);

  // Does as much as it can on this thread before it returns.
  static Pending<Value> Await(CellPointer cell, const CancelToken& cancel);

  // Null until the cell has finished; after that it never changes.
  const absl::StatusOr<Value>* result() const {
    return finished_.load(std::memory_order_acquire) ? &result_ : nullptr;
  }

  ~Cell();

 private:
  struct Definition;
  struct Waiter;
  class Attempt;
  using Callback = absl::AnyInvocable<void(const absl::StatusOr<Value>&)>;

  static void AddWaiter(const CellPointer& cell, const CancelToken& cancel, Callback callback);
  void RemoveWaiter(const std::shared_ptr<Waiter>& waiter);
  static void Finish(const CellPointer& cell, const Attempt& attempt, absl::StatusOr<Value> result);

  std::atomic<bool> finished_ = false;
  absl::StatusOr<Value> result_;

  std::mutex mutex_;
  std::shared_ptr<const Definition> definition_;
  std::vector<std::shared_ptr<Waiter>> waiters_;
  std::shared_ptr<Attempt> attempt_;  // Set while there are waiters.
};

}  // namespace muster::internal
