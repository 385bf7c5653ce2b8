#pragma once

#include "muster/base/limits.h"
#include "tests/support/status.h"

namespace muster::testing {

// The process has these limits while one lives, and the defaults afterwards.
class LoweredLimits {
 public:
  explicit LoweredLimits(const Limits& limits) { Must(SetLimits(limits)); }
  ~LoweredLimits() { SetLimits({}).IgnoreError(); }
};

}  // namespace muster::testing
