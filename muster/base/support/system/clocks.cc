#include "muster/base/support/system/clocks.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <limits>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace muster::internal {
namespace {

constexpr int64_t kMicrosPerSecond = 1'000'000;

// A reader waits for its microsecond, so a key from the network must not make the step any longer.
constexpr uint64_t kLongestRealStep = 1 << 16;

// The last simulated reading of the calls that have ended on this thread since CallClock::Lend.
thread_local int64_t lent_micros = 0;

// What to add to the steady clock for the time since 1970. It only grows.
std::atomic<int64_t> real_offset = std::numeric_limits<int64_t>::min();

template <typename Clock>
int64_t MicrosOf() {
  return std::chrono::floor<std::chrono::microseconds>(Clock::now().time_since_epoch()).count();
}

// The real clock, after moving it up to `micros` if it is behind.
int64_t RealMicrosFrom(int64_t micros) {
  const int64_t steady = MicrosOf<std::chrono::steady_clock>();
  int64_t offset = real_offset.load();
  while (offset < micros - steady && !real_offset.compare_exchange_weak(offset, micros - steady)) {
  }
  return std::max(micros, steady + offset);
}

// Takes the next microsecond that belongs to the key, and that no other thread has taken.
int64_t ReadRealMicros(const RandomKey& key) {
  static std::atomic<int64_t> last = 0;
  // Every other microsecond of the key's phase is left to the processes that it hands work to.
  const int64_t period = 2 * std::clamp<int64_t>(key.clock_step, 1, kLongestRealStep);
  const int64_t phase = key.clock_phase % period;
  int64_t before = last.load();
  int64_t reading = 0;
  do {
    const int64_t earliest = std::max(RealMicros(), before + 1);
    reading = earliest + (phase - earliest % period + period) % period;
  } while (!last.compare_exchange_weak(before, reading));
  // Otherwise a loop that reads faster than the step would drive the clock ahead of the time.
  while (RealMicros() < reading) std::this_thread::yield();
  return reading;
}

struct WorkerIndices {
  static WorkerIndices& Get() {
    static auto* const indices = new WorkerIndices;
    return *indices;
  }

  std::mutex mutex;
  std::vector<bool> taken;
};

}  // namespace

CallClock::~CallClock() {
  if (last_micros_ != 0) lent_micros = std::max(lent_micros, last_micros_);
}

int64_t CallClock::NextSimulatedMicros() const {
  if (last_micros_ != 0) return last_micros_ + std::max<int64_t>(key_.clock_step, 1);
  // A key from the network may hold any number, or none.
  constexpr double kLatestStart = 0x1p32;
  const double start = key_.start_time > 0 ? std::min(key_.start_time, kLatestStart) : 0;
  return std::llround(start * kMicrosPerSecond) + key_.clock_phase;
}

double CallClock::Read() {
  if (key_.has_simulated_clock()) last_micros_ = NextSimulatedMicros();
  const int64_t micros = key_.has_simulated_clock() ? last_micros_ : ReadRealMicros(key_);
  // The middle of the microsecond stays in it, however the graph's arithmetic rounds.
  return (static_cast<double>(micros) + 0.5) / kMicrosPerSecond;
}

RandomKey CallClock::Lend(RandomKey key) const {
  if (!key_.has_simulated_clock()) return key;
  lent_micros = 0;
  // The borrower spreads its own calls over the time that it is given, so it gets only a little.
  constexpr double kShare = 1.0 / 1024;
  key.start_time = static_cast<double>(NextSimulatedMicros() - key_.clock_phase) / kMicrosPerSecond;
  key.end_time = key.start_time + (key_.end_time - key_.start_time) * kShare;
  return key;
}

void CallClock::TakeBack() {
  if (!key_.has_simulated_clock()) return;
  // Whole steps, so that the clock keeps its phase.
  const int64_t step = std::max<int64_t>(key_.clock_step, 1);
  const int64_t next = NextSimulatedMicros();
  const int64_t latest = std::exchange(lent_micros, 0);
  if (latest >= next) last_micros_ = next + (latest - next + step - 1) / step * step;
}

RandomKey WithPartOfTime(RandomKey key, double from, double to) {
  if (!key.has_simulated_clock()) return key;
  const double seconds = key.end_time - key.start_time;
  key.end_time = key.start_time + seconds * to;
  key.start_time += seconds * from;
  return key;
}

RandomKey WithStepForCohort(RandomKey key, int64_t num_clients) {
  if (!key.has_simulated_clock()) return key;
  const int64_t steps = num_clients / kSimulatedStepMicros + 1;
  key.clock_step = static_cast<uint32_t>(steps * kSimulatedStepMicros);
  return key;
}

RandomKey ForProcess(RandomKey key, uint32_t index, uint32_t count) {
  if (key.has_simulated_clock()) return key;
  const uint64_t step = key.clock_step;
  key.clock_phase += static_cast<uint32_t>(step * (2 * uint64_t{index} + 1));
  key.clock_step = static_cast<uint32_t>(std::min(step * 2 * count, kLongestRealStep));
  return key;
}

WorkerIndex::WorkerIndex() {
  auto& [mutex, taken] = WorkerIndices::Get();
  const std::lock_guard lock(mutex);
  index_ = static_cast<uint32_t>(std::find(taken.begin(), taken.end(), false) - taken.begin());
  if (index_ == taken.size()) taken.push_back(false);
  taken[index_] = true;
}

WorkerIndex::~WorkerIndex() {
  auto& [mutex, taken] = WorkerIndices::Get();
  const std::lock_guard lock(mutex);
  taken[index_] = false;
}

RandomKey WorkerIndex::ForWorker(const RandomKey& key) const {
  auto& [mutex, taken] = WorkerIndices::Get();
  const std::lock_guard lock(mutex);
  // A power of two, so that workers keep apart from each other when the count grows.
  return ForProcess(key, index_, static_cast<uint32_t>(std::bit_ceil(taken.size())));
}

int64_t RealMicros() { return RealMicrosFrom(MicrosOf<std::chrono::system_clock>()); }

void CatchUpWith(int64_t micros) {
  constexpr int64_t kLargestLead = 3600 * kMicrosPerSecond;
  const int64_t system = MicrosOf<std::chrono::system_clock>();
  if (micros > system && micros <= system + kLargestLead) RealMicrosFrom(micros);
}

}  // namespace muster::internal
