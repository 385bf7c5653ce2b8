// The two clocks that a graph can read: the real one, and the simulated one of a seeded run.
//
// TF Privacy seeds its noise from a reading's whole microseconds, so two equal readings mean equal
// noise. Both clocks therefore share the microseconds out among those who may read at once.
#pragma once

#include <cstdint>

#include "muster/base/random_key.h"

namespace muster::internal {

// How far a simulated clock advances at each reading, for each thousand clients or part of that.
inline constexpr uint32_t kSimulatedStepMicros = 1000;

// The clock of one call. Not safe on several threads.
class CallClock {
 public:
  explicit CallClock(const RandomKey& key) : key_(key) {}
  CallClock(const CallClock&) = delete;
  CallClock& operator=(const CallClock&) = delete;
  ~CallClock();

  // Seconds since 1970. Each reading lies in a later microsecond than the one before.
  double Read();

  // For calls that this one makes in turn on its own thread, however many there are. Lend gives the
  // next one's key a clock that starts where this one is, and TakeBack, once that call has
  // returned, moves this one past its readings.
  RandomKey Lend(RandomKey key) const;
  void TakeBack();

 private:
  int64_t NextSimulatedMicros() const;

  const RandomKey key_;
  int64_t last_micros_ = 0;  // Of the simulated clock; 0 before the first reading.
};

// The key with a part of its simulated time, from one fraction of it to another.
RandomKey WithPartOfTime(RandomKey key, double from, double to);

// The key with a simulated step that has a phase for the server and for each of so many clients.
RandomKey WithStepForCohort(RandomKey key, int64_t num_clients);

// The key for one of several processes that work on a call. Its readings of the real clock differ
// from those of the others, and from those that are made with `key` itself.
RandomKey ForProcess(RandomKey key, uint32_t index, uint32_t count);

// A driver gives each of its workers an index for ForProcess, for as long as this lives. Safe on
// any thread.
class WorkerIndex {
 public:
  WorkerIndex();
  WorkerIndex(const WorkerIndex&) = delete;
  WorkerIndex& operator=(const WorkerIndex&) = delete;
  ~WorkerIndex();

  RandomKey ForWorker(const RandomKey& key) const;

 private:
  uint32_t index_;
};

// The real clock, in microseconds since 1970. It does not follow the system's when that is set
// back.
int64_t RealMicros();

// Moves the real clock up to another process's, so that a client who moves here from there does not
// go back in time. A clock that is more than an hour ahead of the system's is taken to be wrong.
void CatchUpWith(int64_t micros);

}  // namespace muster::internal
