#include "muster/executors/lambda/call_keys.h"

#include "muster/base/support/mix.h"
#include "muster/base/support/system/clocks.h"

namespace muster::internal {
namespace {

// The calls get their simulated time one after another, so that a client's clock moves forward from
// call to call. Their number is not known beforehand, so each takes a share of what is left: the
// first that reads the clock about a thirteenth, and one that does not a 300th of that.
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

  // Ops with equal seeds draw equal numbers even in different functions, so a function's first call
  // changes nothing for them. Its later calls are further steps, which must not repeat the first.
  // An intrinsic counts apart from the calls inside it, or its second call would match theirs.
  if (const uint64_t repeats = calls_by_callee_[callee.identity]++; repeats > 0) {
    key.repeatable =
        Mix(Mix(key.repeatable, callee.is_intrinsic ? ~uint64_t{1} : ~uint64_t{2}), repeats);
  }
  return key;
}

}  // namespace muster::internal
