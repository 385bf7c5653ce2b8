// What the process has done and is doing, for its metrics and its status.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace muster::internal {

// A number for this thread, from 1, in the order in which threads first ask.
int32_t ThreadNumber();

// A sum to which threads add without taking each other's cache lines.
class Counter {
 public:
  void Add(int64_t amount = 1) {
    stripes_[ThreadNumber() % stripes_.size()].sum.fetch_add(amount, std::memory_order_relaxed);
  }

  // Never below zero, though it may read a subtraction before the addition that it undoes.
  int64_t Read() const;

 private:
  struct alignas(64) Stripe {
    std::atomic<int64_t> sum = 0;
  };
  std::array<Stripe, 16> stripes_;
};

struct CacheCounters {
  void Count(bool hit) { (hit ? hits : misses).Add(); }
  Counter hits;
  Counter misses;
};

struct Counters {
  // Over all schedulers' compute pools, now.
  Counter queued_tasks;
  Counter busy_threads;

  Counter clients_run;
  Counter ranges_retried;
  Counter workers_lost;

  CacheCounters plans;
  CacheCounters computations;
};

extern constinit Counters counters;

}  // namespace muster::internal
