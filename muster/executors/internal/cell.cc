#include "muster/executors/internal/cell.h"

#include <deque>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/ownership.h"
#include "muster/executors/support/backlog.h"

namespace muster::internal {
namespace {

// Turns what would be recursion along a chain of cells into a loop.
class Trampoline {
 public:
  using Task = absl::AnyInvocable<void()>;

  // Runs the task, and all that it defers, before returning.
  static void Run(Task task) {
    std::deque<Task> tasks;
    tasks.push_back(std::move(task));
    std::deque<Task>* const outer = std::exchange(current, &tasks);
    for (; !tasks.empty(); tasks.pop_front()) tasks.front()();
    current = outer;
  }

  // Runs the task after the one that is running on this thread, or now if there is none.
  static void Defer(Task task) {
    if (current == nullptr) return Run(std::move(task));
    current->push_back(std::move(task));
  }

 private:
  static inline thread_local std::deque<Task>* current = nullptr;
};

}  // namespace

struct Cell::Definition {
  std::vector<CellPointer> inputs;
  Work work;
  OnFailedInput policy;
  BacklogEntry entry{};
};

struct Cell::Waiter {
  Callback callback;
  CancelToken cancel;
  CancelRegistration registration;
  size_t position = 0;  // Among the cell's waiters, whose lock guards it.
};

// One try at finishing a cell: wait for the inputs, then do the work.
class Cell::Attempt : public std::enable_shared_from_this<Attempt> {
 public:
  Attempt(CellPointer cell, std::shared_ptr<const Definition> definition)
      : cell_(std::move(cell)), definition_(std::move(definition)) {}

  ~Attempt() {
    ReleaseIteratively(std::move(cell_));
    ReleaseIteratively(std::move(definition_));
  }

  const CancelSource& stop() const { return stop_; }

  void Start() {
    if (!definition_) return Finish(cell_, *this, absl::InternalError("a value has no recipe"));
    for (const CellPointer& input : definition_->inputs) {
      if (input->result() != nullptr) continue;
      AddWaiter(input, stop_.token(),
                [self = shared_from_this()](const absl::StatusOr<Value>&) { self->Advance(); });
    }
    Advance();
  }

 private:
  // Inputs are looked at in order, so the failure that is reported does not depend on timing.
  void Advance() {
    const std::vector<CellPointer>& inputs = definition_->inputs;
    absl::Status failure;
    {
      const std::lock_guard lock(mutex_);
      if (decided_ || stop_.token().cancelled()) return;
      for (; next_input_ < inputs.size() && failure.ok(); ++next_input_) {
        const absl::StatusOr<Value>* const input = inputs[next_input_]->result();
        if (input == nullptr) return;
        if (definition_->policy == OnFailedInput::kFail) failure = input->status();
      }
      decided_ = true;
    }
    if (!failure.ok()) return Finish(cell_, *this, failure);
    DoWork().OnReady([self = shared_from_this()](absl::StatusOr<Value> result) {
      Finish(self->cell_, *self, std::move(result));
    });
  }

  Pending<Value> DoWork() try {
    std::vector<Value> values;
    if (definition_->policy == OnFailedInput::kFail) {
      for (const CellPointer& input : definition_->inputs) values.push_back(**input->result());
    }
    return definition_->work(std::move(values), stop_.token());
  } catch (...) {
    return StatusFromCurrentException();
  }

  CellPointer cell_;
  std::shared_ptr<const Definition> definition_;
  const CancelSource stop_;
  std::mutex mutex_;
  size_t next_input_ = 0;
  bool decided_ = false;
};

Cell::~Cell() { ReleaseIteratively(std::move(definition_)); }

CellPointer Cell::Finished(absl::StatusOr<Value> result) {
  auto cell = std::make_shared<Cell>();
  cell->result_ = std::move(result);
  cell->finished_ = true;
  return cell;
}

CellPointer Cell::Derived(std::vector<CellPointer> inputs, Work work, OnFailedInput policy) {
  CellPointer cell = Undefined();
  cell->Define(std::move(inputs), std::move(work), policy);
  return cell;
}

void Cell::Define(std::vector<CellPointer> inputs, Work work, OnFailedInput policy) {
  auto definition =
      std::make_shared<Definition>(Definition{std::move(inputs), std::move(work), policy});
  const std::lock_guard lock(mutex_);
  definition_ = std::move(definition);
}

Pending<Value> Cell::Await(CellPointer cell, const CancelToken& cancel) {
  if (cancel.cancelled()) return cancel.status();
  if (const absl::StatusOr<Value>* const result = cell->result()) return *result;
  Promise<Value> promise;
  Pending<Value> pending = promise.pending();
  Trampoline::Run([&] {
    AddWaiter(cell, cancel,
              [promise = std::move(promise)](const absl::StatusOr<Value>& result) mutable {
                promise.Set(result);
              });
  });
  return pending;
}

void Cell::AddWaiter(const CellPointer& cell, const CancelToken& cancel, Callback callback) {
  const auto waiter = std::make_shared<Waiter>(Waiter{std::move(callback), cancel});
  std::shared_ptr<Attempt> new_attempt;
  {
    std::unique_lock lock(cell->mutex_);
    if (cell->finished_) {
      lock.unlock();
      return waiter->callback(cell->result_);
    }
    waiter->position = cell->waiters_.size();
    cell->waiters_.push_back(waiter);
    if (!cell->attempt_) {
      cell->attempt_ = new_attempt = std::make_shared<Attempt>(cell, cell->definition_);
    }
  }
  waiter->registration =
      cancel.OnCancel([owner = std::weak_ptr(cell), weak = std::weak_ptr(waiter)] {
        const CellPointer cell = owner.lock();
        const std::shared_ptr<Waiter> waiter = weak.lock();
        if (cell && waiter) cell->RemoveWaiter(waiter);
      });
  if (new_attempt) Trampoline::Defer([new_attempt] { new_attempt->Start(); });
}

void Cell::RemoveWaiter(const std::shared_ptr<Waiter>& waiter) {
  std::shared_ptr<Attempt> abandoned;
  {
    const std::lock_guard lock(mutex_);
    const size_t position = waiter->position;
    if (position >= waiters_.size() || waiters_[position] != waiter) return;
    waiters_.back()->position = position;
    waiters_[position].swap(waiters_.back());
    waiters_.pop_back();
    if (waiters_.empty()) abandoned = std::move(attempt_);
  }
  Trampoline::Defer([waiter, abandoned] {
    if (abandoned) abandoned->stop().Cancel(waiter->cancel.status());
    waiter->callback(waiter->cancel.status());
  });
}

void Cell::Finish(const CellPointer& cell, const Attempt& attempt, absl::StatusOr<Value> result) {
  std::vector<std::shared_ptr<Waiter>> waiters;
  std::shared_ptr<Attempt> current;
  std::shared_ptr<const Definition> definition;
  {
    const std::lock_guard lock(cell->mutex_);
    // An abandoned attempt's error may be only that it was stopped, which is not remembered.
    if (cell->finished_ || (cell->attempt_.get() != &attempt && !result.ok())) return;
    cell->result_ = std::move(result);
    cell->finished_.store(true, std::memory_order_release);
    waiters.swap(cell->waiters_);
    current.swap(cell->attempt_);
    definition.swap(cell->definition_);
  }
  ReleaseIteratively(std::move(definition));
  Trampoline::Defer([cell, current = std::move(current), waiters = std::move(waiters)] {
    if (current) current->stop().Cancel();  // Other inputs may still be running after one failed.
    for (const auto& waiter : waiters) waiter->callback(cell->result_);
  });
}

}  // namespace muster::internal
