#include "muster/rpc/support/drain.h"

#include <atomic>
#include <memory>
#include <utility>

#include "muster/executors/support/pool_errors.h"
#include "muster/rpc/support/call_meter.h"

namespace muster::internal {
namespace {

std::atomic<int64_t> busy_count = 0;
std::atomic<int64_t> running_count = 0;

struct Stages {
  CancelSource draining;
  CancelSource handing_back;
};

const Stages& ProcessStages() {
  static const auto* const stages = new Stages;
  return *stages;
}

}  // namespace

Busy::Busy() { ++busy_count; }
Busy::~Busy() { --busy_count; }

void BeginDrain() { ProcessStages().draining.Cancel(HandedBack()); }
const CancelToken& Draining() { return ProcessStages().draining.token(); }
void HandBackComputations() { ProcessStages().handing_back.Cancel(HandedBack()); }
bool IsIdle() { return busy_count == 0; }
int64_t RunningComputations() { return running_count; }

Pending<Value> RunComputation(const CancelToken& cancel, absl::Time deadline,
                              absl::FunctionRef<Pending<Value>(const CancelToken&)> start) {
  struct Running {
    Busy busy;
    MeteredCall metered;
    CancelRegistration on_hand_back;
    Promise<Value> promise;
  };
  auto running = std::make_unique<Running>();
  running->metered.Start(ComputationMeter(), "computation");
  Pending<Value> result = running->promise.pending();
  const CancelSource stop(cancel, deadline);
  running->on_hand_back =
      ProcessStages().handing_back.token().OnCancel([stop] { stop.Cancel(HandedBack()); });
  Pending<Value> work = Draining().cancelled() ? HandedBack() : start(stop.token());
  ++running_count;
  std::move(work).OnReady([running = std::move(running)](absl::StatusOr<Value> value) {
    --running_count;
    running->metered.End(value.status().code());
    running->promise.Set(std::move(value));
  });
  return result;
}

}  // namespace muster::internal
