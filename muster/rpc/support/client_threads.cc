#include "muster/rpc/support/client_threads.h"

#include <grpcpp/alarm.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "muster/base/support/system/process_limits.h"
#include "muster/rpc/internal/grpc_support.h"

namespace muster::internal {
namespace {

// The queue is lent only after this many waits in a row had the network to themselves.
constexpr int kLoneWaitsBeforeLending = 8;
// It is recalled once so long has passed with no new loan.
constexpr std::chrono::milliseconds kLongestLull(10);
// After a longer pause, a borrower first looks for what has happened, since a stream whose server
// has been replaced must not be given the call.
constexpr std::chrono::milliseconds kLongestUncheckedPause(1);

using Clock = std::chrono::steady_clock;

// Set while this thread handles the event that has ended its own wait.
thread_local bool took_own_reply = false;

// The completion queue belongs either to the network threads or to one borrower, never to both.
class ClientThreads {
 public:
  static ClientThreads& Get() {
    static auto* const threads = new ClientThreads;
    return *threads;
  }

  Poller& poller() { return poller_; }

  void Attend() {
    const std::lock_guard lock(mutex_);
    ++attendances_;
    Recall();
  }

  void Leave() { --attendances_; }

  void StartAndWait(absl::FunctionRef<void(absl::AnyInvocable<void()>)> start) {
    const auto wait = std::make_shared<Wait>();
    std::unique_lock lock(mutex_);
    if (standing_by_ == threads_ && !lent_) {
      wait->borrows = lent_ = true;
      ++loans_;
      if (Clock::now() - given_back_ > kLongestUncheckedPause) {
        ResumeReading();
        while (HandleNext(lock, Poller::Patience::kNone)) continue;
      }
    } else if (attendances_++ == 0) {
      lone_waits_ = std::min(lone_waits_ + 1, kLoneWaitsBeforeLending);
      if (lent_) Recall();
    } else {
      Recall();
    }
    lock.unlock();
    std::exception_ptr failure;
    try {
      start([this, wait] { Finish(*wait); });
    } catch (...) {
      failure = std::current_exception();
      Finish(*wait);
    }
    lock.lock();
    if (wait->borrows) {
      ResumeReading();
      while (!wait->done && HandleNext(lock, Poller::Patience::kEndless)) continue;
      GiveBack(*wait);
    }
    wait->finished.wait(lock, [&] { return wait->done; });
    if (failure) std::rethrow_exception(failure);
  }

  void ReadAgain(absl::AnyInvocable<void()> read) {
    if (!std::exchange(took_own_reply, false)) return read();
    postponed_read_ = std::move(read);  // HandleNext holds the lock.
  }

 private:
  // Unless it borrows the queue, it counts as an attendance until it is done.
  struct Wait {
    const std::thread::id thread = std::this_thread::get_id();
    std::condition_variable finished;
    bool borrows = false;
    bool done = false;
  };

  ClientThreads() {
    for (int i = 0; i < threads_; ++i) StartThread([this] { Serve(); }).detach();
  }

  void Serve() {
    while (Poller::Event event = poller_.Next(Poller::Patience::kEndless)) {
      event.Handle();
      if (MayStandBy()) StandBy();
    }
  }

  bool MayStandBy() const { return lone_waits_ == kLoneWaitsBeforeLending && attendances_ == 0; }

  void StandBy() {
    std::unique_lock lock(mutex_);
    if (!MayStandBy() || left_over_) return;
    if (++standing_by_ < threads_) Interrupt();
    const uint64_t recalls = recalls_;
    while (recalls_ == recalls) {
      const uint64_t loans = loans_;
      const bool recalled =
          changed_.wait_for(lock, kLongestLull, [&] { return recalls_ != recalls; });
      if (!recalled && loans_ == loans) Recall();
    }
    changed_.wait(lock, [this] { return !lent_; });
    ResumeReading();
    Poller::Event event = std::exchange(left_over_, {});
    lock.unlock();
    if (event) event.Handle();
  }

  void ResumeReading() {
    if (postponed_read_) std::exchange(postponed_read_, nullptr)();
  }

  void Recall() {
    lone_waits_ = 0;
    if (std::exchange(standing_by_, 0) == 0) return;
    ++recalls_;
    lent_ ? Interrupt() : changed_.notify_all();
  }

  // Gives an empty event to one of the threads that wait on the queue.
  void Interrupt() {
    const auto alarm = std::make_shared<grpc::Alarm>();
    poller_.Start(
        [&](void* tag) { alarm->Set(poller_.queue(), gpr_time_0(GPR_CLOCK_MONOTONIC), tag); },
        [alarm](bool /*ok*/) {});
  }

  // For the borrower, until it is recalled. It handles an event under the lock, so that no
  // attendance begins meanwhile.
  bool HandleNext(std::unique_lock<std::mutex>& lock, Poller::Patience patience) noexcept {
    if (standing_by_ == 0) return false;
    lock.unlock();
    Poller::Event event = poller_.Next(patience);
    lock.lock();
    if (!event) return false;
    if (standing_by_ == 0) {
      left_over_ = std::move(event);
      return false;
    }
    event.Handle();
    took_own_reply = false;
    return true;
  }

  void GiveBack(Wait& wait) {
    wait.borrows = lent_ = took_own_reply = false;
    given_back_ = Clock::now();
    if (!wait.done) {
      ++attendances_;
      Recall();
    }
    if (standing_by_ == 0) changed_.notify_all();
  }

  void Finish(Wait& wait) {
    if (wait.thread == std::this_thread::get_id() && wait.borrows) {
      wait.done = took_own_reply = true;
      return;
    }
    {
      const std::lock_guard lock(mutex_);
      wait.done = true;
      wait.borrows ? Recall() : Leave();
    }
    wait.finished.notify_one();
  }

  Poller poller_{std::make_unique<grpc::CompletionQueue>()};
  const int threads_ = Poller::ThreadCount();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int64_t> attendances_ = 0;  // It grows only under the lock.
  std::atomic<int> lone_waits_ = 0;       // It changes only under the lock.
  int standing_by_ = 0;                   // Since the last recall.
  uint64_t recalls_ = 0;
  uint64_t loans_ = 0;
  bool lent_ = false;
  Clock::time_point given_back_;
  absl::AnyInvocable<void()> postponed_read_;
  Poller::Event left_over_;  // What a borrower took from the queue after its recall.
};

}  // namespace

Poller& ClientPoller() { return ClientThreads::Get().poller(); }

Attendance Attendance::Begin() {
  Attendance attendance;
  ClientThreads::Get().Attend();
  attendance.threads_.reset(&ClientThreads::Get());
  return attendance;
}

void Attendance::End::operator()(void* threads) const {
  static_cast<ClientThreads*>(threads)->Leave();
}

void ReadAgain(absl::AnyInvocable<void()> read) { ClientThreads::Get().ReadAgain(std::move(read)); }

void StartAndWait(absl::FunctionRef<void(absl::AnyInvocable<void()>)> start) {
  ClientThreads::Get().StartAndWait(start);
}

}  // namespace muster::internal
