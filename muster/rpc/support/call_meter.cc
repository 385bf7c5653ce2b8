#include "muster/rpc/support/call_meter.h"

#include "muster/base/support/timeline.h"

namespace muster::internal {
namespace {

std::atomic<CallMeters*> installed = nullptr;

}  // namespace

void InstallCallMeters(CallMeters& meters) { installed = &meters; }

CallMeter* MethodMeter(std::string_view service, std::string_view method) {
  CallMeters* const meters = installed;
  return meters == nullptr ? nullptr : &meters->OfMethod(service, method);
}

CallMeter* ComputationMeter() {
  CallMeters* const meters = installed;
  return meters == nullptr ? nullptr : &meters->OfComputations();
}

void MeteredCall::Start(CallMeter* meter, std::string_view name) {
  if (meter == nullptr && Timeline::OfProcess() == nullptr) return;
  meter_ = meter;
  name_ = name;
  start_ = Timeline::Now();
  if (meter != nullptr) meter->OnStart();
}

void MeteredCall::End(absl::StatusCode code) {
  const int64_t start = start_.exchange(0);
  if (start == 0) return;
  const int64_t end = Timeline::Now();
  if (meter_ != nullptr) meter_->OnEnd(code, static_cast<double>(end - start) / 1e9);
  if (Timeline* const timeline = Timeline::OfProcess()) {
    timeline->Add({.kind = Timeline::Kind::kCall,
                   .name = name_,
                   .detail = absl::StatusCodeToString(code),
                   .start = start,
                   .end = end});
  }
}

}  // namespace muster::internal
