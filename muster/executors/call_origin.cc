// The origin is kept for the thread, and is no parameter, so that it also gets past a layer that
// knows nothing of it.

#include "muster/executors/call_origin.h"

#include <utility>

namespace muster {
namespace {

constinit thread_local CallOrigin current;

}  // namespace

CallOrigin CurrentCallOrigin() { return current; }

ScopedCallOrigin::ScopedCallOrigin(const CallOrigin& origin)
    : outer_(std::exchange(current, origin)) {}
ScopedCallOrigin::~ScopedCallOrigin() { current = outer_; }

}  // namespace muster
