#include "muster/base/support/coroutine.h"

#include <vector>

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

#include "absl/base/config.h"
#include "muster/base/scheduler.h"
#include "muster/base/support/system/memory_limit.h"
#include "muster/base/support/turns.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif
#ifdef ABSL_HAVE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>

#endif

namespace muster::internal {
namespace {

using boost::context::fiber;
using boost::context::stack_context;

// As much as a thread has, so that the same depth limits serve both. Untouched pages cost nothing.
constexpr size_t kStackBytes = size_t{8} << 20;
constexpr size_t kMaxIdleStacks = 64;

// Stacks with a guard page, kept for reuse.
class StackPool {
 public:
  static StackPool& Get() {
    static auto* const pool = new StackPool;
    return *pool;
  }

  absl::StatusOr<stack_context> Take() try {
    const std::lock_guard lock(mutex_);
    if (in_use_ >= kMaxCoroutines) {
      return ResourceExhausted("more than ", kMaxCoroutines, " calls are waiting at once");
    }
    if (idle_.empty()) idle_.push_back(allocator_.allocate());
    ++in_use_;
    const stack_context stack = idle_.back();
    idle_.pop_back();
    return stack;
  } catch (...) {
    return StatusFromCurrentException();
  }

  void Return(stack_context stack) {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
    // The frames that were left by a jump are still marked.
    constexpr size_t kEntryFrameBytes = 16 << 10;
    __asan_unpoison_memory_region(static_cast<char*>(stack.sp) - kEntryFrameBytes,
                                  kEntryFrameBytes);
#endif
    const std::lock_guard lock(mutex_);
    --in_use_;
    if (idle_.size() < kMaxIdleStacks) {
      idle_.push_back(stack);
    } else {
      allocator_.deallocate(stack);
    }
  }

 private:
  std::mutex mutex_;
  boost::context::protected_fixedsize_stack allocator_{kStackBytes};
  std::vector<stack_context> idle_;
  int in_use_ = 0;
};

// Lends a fiber a stack that something else owns.
struct BorrowedStack {
  stack_context allocate() const { return stack; }
  void deallocate(stack_context& /*stack*/) const {}
  stack_context stack;
};

// Tells a sanitizer of each change of stack. In other builds it does nothing.
class SanitizerNotes {
 public:
#if defined(ABSL_HAVE_THREAD_SANITIZER)
  ~SanitizerNotes() { __tsan_destroy_fiber(own_); }
  [[gnu::always_inline]] void Entering(const stack_context& /*stack*/) {
    host_ = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(own_, 0);
  }
  void Entered() {}
  void Leaving(bool /*for_good*/) {}
  [[gnu::always_inline]] void Left() { __tsan_switch_to_fiber(host_, 0); }

 private:
  void* own_ = __tsan_create_fiber(0);
  void* host_ = nullptr;
#elif defined(ABSL_HAVE_ADDRESS_SANITIZER)
  void Entering(const stack_context& stack) {
    __sanitizer_start_switch_fiber(&host_frames_, static_cast<char*>(stack.sp) - stack.size,
                                   stack.size);
  }
  void Entered() { __sanitizer_finish_switch_fiber(own_frames_, &host_bottom_, &host_size_); }
  void Leaving(bool for_good) {
    __sanitizer_start_switch_fiber(for_good ? nullptr : &own_frames_, host_bottom_, host_size_);
  }
  void Left() { __sanitizer_finish_switch_fiber(host_frames_, nullptr, nullptr); }

 private:
  void* own_frames_ = nullptr;
  void* host_frames_ = nullptr;
  const void* host_bottom_ = nullptr;
  size_t host_size_ = 0;
#else
  void Entering(const stack_context& /*stack*/) {}
  void Entered() {}
  void Leaving(bool /*for_good*/) {}
  void Left() {}
#endif
};

thread_local Coroutine* current = nullptr;
constinit thread_local int depth_on_stack = 0;

}  // namespace

// Owns itself, from its start to the end of its task.
class Coroutine {
 public:
  Coroutine(std::shared_ptr<Scheduler> scheduler, stack_context stack,
            absl::AnyInvocable<void()> task)
      : scheduler_(std::move(scheduler)), stack_(stack), task_(std::move(task)) {}

  // Runs it on this thread until it ends or is suspended.
  void Resume() {
    Coroutine* const outer = std::exchange(current, this);
    const bool outer_refusable = RefusableMemory::Exchange(refusable_);
    std::swap(depth_, depth_on_stack);
    notes_.Entering(stack_);
    if (!self_) self_ = MakeFiber();
    self_ = std::move(self_).resume();
    notes_.Left();
    std::swap(depth_, depth_on_stack);
    refusable_ = RefusableMemory::Exchange(outer_refusable);
    current = outer;
    if (self_) {
      // From here on another thread may resume it, and end it.
      std::exchange(after_suspending_, nullptr)();
    } else {
      StackPool::Get().Return(stack_);
      delete this;
    }
  }

  // If so, only its Turns may resume it.
  bool takes_turns() const { return scheduler_ == nullptr; }

  void ResumeOnScheduler() {
    // The copy keeps the scheduler alive if the coroutine ends before Post returns.
    std::shared_ptr(scheduler_)->Post([this] { Resume(); });
  }

  // Called by the coroutine itself. `then` runs on this thread once it has left the stack.
  void Suspend(absl::AnyInvocable<void()> then) {
    after_suspending_ = std::move(then);
    notes_.Leaving(false);
    host_ = std::move(host_).resume();
    notes_.Entered();
  }

 private:
  fiber MakeFiber() {
    return {std::allocator_arg, BorrowedStack{stack_}, [this](fiber&& host) {
              notes_.Entered();
              host_ = std::move(host);
              std::exchange(task_, nullptr)();
              notes_.Leaving(true);
              return std::move(host_);
            }};
  }

  std::shared_ptr<Scheduler> scheduler_;
  stack_context stack_;
  absl::AnyInvocable<void()> task_;
  absl::AnyInvocable<void()> after_suspending_;
  SanitizerNotes notes_;
  bool refusable_ = false;
  int depth_ = 0;  // Its own while it is suspended, and its host's while it runs.
  fiber self_;     // Set while it is suspended.
  fiber host_;     // Set while it runs.
};

absl::Status StartCoroutine(std::shared_ptr<Scheduler> scheduler, absl::AnyInvocable<void()> task) {
  MUSTER_ASSIGN_OR_RETURN(const stack_context stack, StackPool::Get().Take());
  (new Coroutine(std::move(scheduler), stack, std::move(task)))->Resume();
  return absl::OkStatus();
}

absl::Status Turns::Start(absl::AnyInvocable<void()> task) {
  in_task_ = true;
  absl::Status status = StartCoroutine(nullptr, std::move(task));
  in_task_ = false;
  return status;
}

void Turns::Yield() {
  yielded_.push_back(current);
  current->Suspend([] {});
}

void Turns::ResumeAll() {
  in_task_ = true;
  for (Coroutine* const coroutine : std::exchange(yielded_, {})) coroutine->Resume();
  in_task_ = false;
}

int& DepthOnThisStack() { return depth_on_stack; }

void Wakeup::Sleep() {
  Coroutine* const coroutine = current;
  if (coroutine == nullptr || coroutine->takes_turns()) {
    std::unique_lock lock(mutex_);
    was_woken_.wait(lock, [this] { return woken_; });
    return;
  }
  coroutine->Suspend([this, coroutine] {
    {
      const std::lock_guard lock(mutex_);
      if (!woken_) {
        sleeper_ = coroutine;
        return;
      }
    }
    coroutine->ResumeOnScheduler();
  });
}

void Wakeup::Wake() {
  Coroutine* sleeper = nullptr;
  {
    const std::lock_guard lock(mutex_);
    woken_ = true;
    sleeper = std::exchange(sleeper_, nullptr);
    was_woken_.notify_one();
  }
  if (sleeper != nullptr) sleeper->ResumeOnScheduler();
}

}  // namespace muster::internal
