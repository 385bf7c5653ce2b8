#include "muster/engine/support/shared_state.h"

namespace muster::internal {

absl::Status WaitList::Wait(RunContext& run) {
  const auto wakeup = std::make_shared<Wakeup>();
  const auto place = waiters_.insert(waiters_.end(), wakeup);
  HoldSharedState(run, false);
  {
    const CancelRegistration on_cancel = run.cancel.OnCancel([wakeup] { wakeup->Wake(); });
    wakeup->Sleep();
  }
  HoldSharedState(run, true);
  waiters_.erase(place);
  return run.cancel.status();
}

void WaitList::WakeAll() {
  for (const std::shared_ptr<Wakeup>& waiter : waiters_) waiter->Wake();
}

}  // namespace muster::internal
