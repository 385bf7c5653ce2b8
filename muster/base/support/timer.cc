#include "muster/base/support/timer.h"

#include <algorithm>
#include <memory>
#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>

#include "muster/base/support/system/process_limits.h"

namespace muster::internal {
namespace {

// Never destroyed, so that a timer may outlive main.
boost::asio::io_context& TimerContext() {
  static boost::asio::io_context* const context = [] {
    // Asio opens these for its first timer, and its own error would not name the limit.
    constexpr int kReactorDescriptors = 3;
    if (const absl::Status room = CheckFreeDescriptors(kReactorDescriptors); !room.ok()) {
      throw ProcessLimitReached(room);
    }
    auto made = std::make_unique<boost::asio::io_context>(1);
    StartThread([context = made.get(), guard = boost::asio::make_work_guard(*made)] {
      context->run();
    }).detach();
    return made.release();
  }();
  return *context;
}

}  // namespace

Timer::Timer(absl::Duration delay, absl::AnyInvocable<void()> callback) {
  const absl::Duration longest = absl::Hours(24 * 365 * 10);  // The clock counts nanoseconds.
  auto timer = std::make_shared<boost::asio::steady_timer>(
      TimerContext(), absl::ToChronoNanoseconds(std::min(delay, longest)));
  timer->async_wait([callback = std::move(callback)](boost::system::error_code withdrawn) mutable {
    if (!withdrawn) callback();
  });
  timer_ = std::move(timer);
}

}  // namespace muster::internal
