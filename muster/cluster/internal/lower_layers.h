// This layer's internals have a namespace of their own, since names such as Link and Step mean
// other things below it. They see those of the lower layers unqualified.
#pragma once

#include "muster/base/status.h"

namespace muster::internal {}

namespace muster::cluster::internal {
using namespace ::muster::internal;
}  // namespace muster::cluster::internal
