#include "muster/base/support/counters.h"

#include <algorithm>

namespace muster::internal {

constinit Counters counters;

int32_t ThreadNumber() {
  static constinit std::atomic<int32_t> last = 0;
  thread_local constinit int32_t number = 0;
  if (number == 0) number = ++last;
  return number;
}

int64_t Counter::Read() const {
  int64_t total = 0;
  for (const Stripe& stripe : stripes_) total += stripe.sum.load(std::memory_order_relaxed);
  return std::max<int64_t>(total, 0);
}

}  // namespace muster::internal
