#include "muster/base/scheduler.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "muster/base/pending.h"
#include "muster/base/status.h"
#include "muster/base/support/counters.h"
#include "muster/base/support/subnormals.h"
#include "muster/base/support/system/after_fork.h"
#include "muster/base/support/system/fork.h"
#include "muster/base/support/system/process_limits.h"

namespace muster {
namespace {

thread_local bool on_compute_thread = false;

// The process in which a pool first started a thread. A fork copies this, but not the threads.
std::atomic<pid_t> process_with_threads = 0;

const std::shared_ptr<Scheduler>*& DefaultScheduler() {
  static const auto* scheduler = new std::shared_ptr(std::make_shared<Scheduler>());
  return scheduler;
}

class TileRun {
 public:
  TileRun(int64_t count, absl::FunctionRef<void(int64_t)> tile) : count_(count), tile_(tile) {}

  // A helper that comes late finds no tile left, and so never touches the caller's function.
  void TakeTiles() {
    const internal::FlushSubnormals flush(flushes_);
    for (int64_t i = next_++; i < count_; i = next_++) {
      try {
        tile_(i);
      } catch (...) {
        if (!failed_.exchange(true)) failure_ = std::current_exception();
      }
      ++finished_;
    }
  }

  // What remains is at most one tile a helper, already running.
  void Finish() {
    while (finished_ < count_) std::this_thread::yield();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const int64_t count_;
  const bool flushes_ = internal::FlushSubnormals::Active();  // On the caller's thread.
  const absl::FunctionRef<void(int64_t)> tile_;
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> finished_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

// Where a helper looks for more tiles for a moment before it goes back to the queue. A step of
// training has a dozen tiled kernels, and waking a thread for each costs as much as a tile does.
class TileBoard {
 public:
  int watchers() const { return watchers_.load(std::memory_order_relaxed); }

  void Offer(std::shared_ptr<TileRun> run) {
    const std::lock_guard lock(mutex_);
    latest_ = std::move(run);
    ++offers_;
  }

  // Helps with `run` and with those offered later, until there is a pause or it is `wanted`.
  void Help(std::shared_ptr<TileRun> run, absl::FunctionRef<bool()> wanted) {
    constexpr std::chrono::microseconds kLongestPause(200);
    for (uint64_t seen = offers_; run != nullptr;) {
      std::exchange(run, nullptr)->TakeTiles();
      const auto end = std::chrono::steady_clock::now() + kLongestPause;
      ++watchers_;
      while (offers_ == seen && !wanted() && std::chrono::steady_clock::now() < end) {
        std::this_thread::yield();
      }
      --watchers_;
      if (offers_ == seen || wanted()) return;
      const std::lock_guard lock(mutex_);
      run = latest_;
      seen = offers_;
    }
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<TileRun> latest_;
  std::atomic<uint64_t> offers_ = 0;
  std::atomic<int> watchers_ = 0;
};

// Shared with the threads, which outlive a pool that is destroyed by one of its own tasks.
struct Queue {
  boost::asio::io_context tasks;
  std::atomic<int> unfinished = 0;
  std::atomic<uint64_t> posted = 0;
  TileBoard board;

  std::atomic<bool> awaited = false;
  std::mutex mutex;
  std::condition_variable became_idle;
};

}  // namespace

class Scheduler::Pool {
 public:
  Pool(int size, bool counted) : size_(size), counted_(counted) {
    threads_.reserve(size);  // A running thread must not be dropped for lack of memory.
  }

  uint64_t posted() const { return queue_->posted; }

  void WaitUntilIdle() {
    queue_->awaited = true;
    std::unique_lock lock(queue_->mutex);
    queue_->became_idle.wait(lock, [this] { return queue_->unfinished == 0; });
  }

  void Stop(bool wait) {
    keep_running_.reset();
    for (std::thread& thread : threads_) wait ? thread.join() : thread.detach();
  }

  int size() const { return size_; }
  int idle() const {
    return std::max(size_ - queue_->unfinished.load(std::memory_order_relaxed), 0);
  }
  int spare() const { return idle() + queue_->board.watchers(); }
  bool RunsThisThread() const { return queue_->tasks.get_executor().running_in_this_thread(); }

  // Throws ProcessLimitReached if the pool has no thread and cannot start one.
  void StartFirstThread() {
    if (started_ == 0) Grow(1);
  }

  void Post(Task task) {
    StartFirstThread();
    const int wanted = std::min(size_, ++queue_->unfinished);
    ++queue_->posted;
    if (started_ < wanted) Grow(wanted);
    const int counted = counted_ ? 1 : 0;
    internal::counters.queued_tasks.Add(counted);
    boost::asio::post(queue_->tasks,
                      [queue = queue_.get(), counted, task = std::move(task)]() mutable {
                        internal::counters.queued_tasks.Add(-counted);
                        internal::counters.busy_threads.Add(counted);
                        std::exchange(task, nullptr)();
                        internal::counters.busy_threads.Add(-counted);
                        if (--queue->unfinished > 0 || !queue->awaited) return;
                        const std::lock_guard lock(queue->mutex);
                        queue->became_idle.notify_all();
                      });
  }

  void FindHelpers(const std::shared_ptr<TileRun>& run, int64_t count) {
    Queue* const queue = queue_.get();
    const int watchers = queue->board.watchers();
    if (watchers > 0) queue->board.Offer(run);
    for (int64_t i = watchers; i < count; ++i) {
      Post([queue, run, size = size_] {
        queue->board.Help(run, [&] { return queue->unfinished > size; });
      });
    }
  }

 private:
  void Grow(int wanted) {
    const std::lock_guard lock(mutex_);
    pid_t none = 0;
    process_with_threads.compare_exchange_strong(none, getpid());
    try {
      for (; started_ < wanted; ++started_) {
        threads_.push_back(internal::StartThread([queue = queue_, computes = counted_] {
          on_compute_thread = computes;
          queue->tasks.run();
        }));
      }
    } catch (const internal::ProcessLimitReached&) {
      // No result depends on the number of threads, so the work goes on with those that there are.
      if (started_ == 0) throw;
    }
  }

  const int size_;
  const bool counted_;  // Whether its tasks show in the process's counters.
  const std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  boost::asio::executor_work_guard<boost::asio::io_context::executor_type> keep_running_{
      queue_->tasks.get_executor()};
  std::mutex mutex_;
  std::atomic<int> started_ = 0;
  std::vector<std::thread> threads_;
};

Scheduler::Scheduler(int threads)
    : compute_(std::make_unique<Pool>(threads > 0 ? threads : UsableCores(), /*counted=*/true)),
      blocking_(std::make_unique<Pool>(kBlockingThreads, /*counted=*/false)) {}

Scheduler::~Scheduler() {
  const bool wait = !compute_->RunsThisThread() && !blocking_->RunsThisThread();
  // A task may post to either pool, so neither stops until both are idle at once.
  for (bool quiet = !wait; !quiet;) {
    const uint64_t posted = blocking_->posted();
    blocking_->WaitUntilIdle();
    compute_->WaitUntilIdle();
    quiet = blocking_->posted() == posted;
  }
  blocking_->Stop(wait);
  compute_->Stop(wait);
}

const std::shared_ptr<Scheduler>& Scheduler::Default() { return *DefaultScheduler(); }

void internal::ForgetParentThreads() {
  // The old scheduler is left alone, since destroying it would wait for threads that are gone.
  if (process_with_threads.exchange(0) == 0) return;
  DefaultScheduler() = new std::shared_ptr(std::make_shared<Scheduler>());
}

int Scheduler::threads() const { return compute_->size(); }

// Each pool gets a thread before the other has any work. If the system allows few threads, one pool
// could otherwise take them all, and a task could not post to the other.
void Scheduler::Post(Task task) {
  blocking_->StartFirstThread();
  compute_->Post(std::move(task));
}

void Scheduler::PostBlocking(Task task) {
  compute_->StartFirstThread();
  blocking_->Post(std::move(task));
}

void Scheduler::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> tile) {
  const int64_t helpers = std::min<int64_t>({count - 1, compute_->spare(), threads() - 1});
  if (helpers <= 0) {
    for (int64_t i = 0; i < count; ++i) tile(i);
    return;
  }
  blocking_->StartFirstThread();
  const auto run = std::make_shared<TileRun>(count, tile);
  compute_->FindHelpers(run, helpers);
  run->TakeTiles();
  run->Finish();
}

absl::Status CheckMayWait() {
  if (on_compute_thread) {
    return FailedPrecondition(
        "cannot wait for a result on one of Muster's compute threads, as in a kernel: "
        "the work might need this very thread");
  }
  return internal::CheckNotForked();
}

absl::Status internal::CheckNotForked() {
  if (const pid_t owner = process_with_threads; owner != 0 && owner != getpid()) {
    return FailedPrecondition(
        "this process was forked after Muster started its threads, and so has none of them; fork "
        "before the first call, or start the child with exec");
  }
  return absl::OkStatus();
}

}  // namespace muster
