// Reports the calls that a process serves to its metrics and its timeline, if it has them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace muster::internal {

// Counts the calls of one method. Its methods are called on any thread, and must not block.
class CallMeter {
 public:
  virtual ~CallMeter() = default;
  virtual void OnStart() = 0;
  virtual void OnEnd(absl::StatusCode code, double seconds) = 0;
  virtual void OnReceived(size_t /*bytes*/) {}
  virtual void OnSent(size_t /*bytes*/) {}
};

class CallMeters {
 public:
  virtual ~CallMeters() = default;
  virtual CallMeter& OfMethod(std::string_view service, std::string_view method) = 0;
  // One stream carries many computations, so they are counted apart from the calls.
  virtual CallMeter& OfComputations() = 0;
};

// For the servers that start afterwards. The meters must never be destroyed.
void InstallCallMeters(CallMeters& meters);

// Null unless meters are installed.
CallMeter* MethodMeter(std::string_view service, std::string_view method);
CallMeter* ComputationMeter();

// One call. After Start, all methods are safe on any thread.
class MeteredCall {
 public:
  // A call that was started and never ended counts as cancelled.
  ~MeteredCall() { End(absl::StatusCode::kCancelled); }

  // `meter` may be null.
  void Start(CallMeter* meter, std::string_view name);

  // Only the first counts.
  void End(absl::StatusCode code);

  CallMeter* meter() const { return meter_; }

 private:
  CallMeter* meter_ = nullptr;
  std::string name_;
  std::atomic<int64_t> start_ = 0;
};

}  // namespace muster::internal
