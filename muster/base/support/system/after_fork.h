#pragma once

namespace muster::internal {

// For a forked process whose parent had no work in progress, and so no thread that held a lock.
// Replaces Scheduler::Default(), and lets CheckNotForked pass again. Call it before any other
// thread starts. Nothing that was made before the fork may be used or destroyed afterwards. If the
// parent had used the network, this process still cannot, and its deadlines never pass.
void ForgetParentThreads();

}  // namespace muster::internal
