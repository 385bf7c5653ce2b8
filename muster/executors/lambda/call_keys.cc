#include "muster/executors/lambda/call_keys.h"

#include "muster/base/support/mix.h"
#include "muster/base/support/system/clocks.h"

namespace muster::internal {
namespace {

// In a seeded run, a key carries an interval of simulated time. The inner calls get consecutive
// parts of it, so that a client's clock moves forward from call to call. Their number is not known
// beforehand, so the parts shrink and never fill the interval. The first call that reads the clock
// gets about a thirteenth of it, and a call that does not gets 300 times less.
constexpr double kTimeOfReader = 300;
constexpr double kTimeOfOther = 1;

double ShareOfTime(double used) {
  constexpr double kHalf = 3600;
  return used / (used + kHalf);
}

}  // namespace

RandomKey CallKeys::Next(const Callee& callee) {
  const double from = ShareOfTime(time_used_);
  time_used_ += callee.reads_clock ? kTimeOfReader : kTimeOfOther;
  RandomKey key = WithPartOfTime(key_, from, ShareOfTime(time_used_));

  const RandomKey draws = key_.Derive(calls_++);
  key.high = draws.high;
  key.low = draws.low;

  // `repeatable` keys the ops that have a seed of their own. Equal seeds must draw equal numbers
  // even in different functions, so a function's first call leaves it as it is. Each later call
  // mixes in its count, so that it draws anew. An intrinsic mixes in another constant, or its
  // second call would draw the same as the second call of a function inside its first.
  if (const uint64_t repeats = calls_by_callee_[callee.identity]++; repeats > 0) {
    key.repeatable =
        Mix(Mix(key.repeatable, callee.is_intrinsic ? ~uint64_t{1} : ~uint64_t{2}), repeats);
  }
  return key;
}

}  // namespace muster::internal
