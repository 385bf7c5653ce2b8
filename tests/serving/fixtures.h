// Function servers on loopback, and values to call them with.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "muster/base/text.h"
#include "muster/builder/builder.h"
#include "muster/serving/client.h"
#include "muster/serving/server.h"
#include "tests/service/fixtures.h"

namespace muster::testing {

using Arguments = std::vector<Value>;
using Result = absl::StatusOr<Value>;

// Batches any function, and never runs a batch that is not full.
inline constexpr serving::BindOptions kFullBatches = {.batching = serving::Batching::kOn,
                                                      .max_wait = absl::InfiniteDuration()};

inline std::unique_ptr<serving::Client> ClientOf(const serving::Server& server) {
  return Must(serving::Client::Connect(server.addresses()[0]));
}

inline std::unique_ptr<serving::Client> StartAndConnect(serving::Server& server) {
  Must(server.Start());
  return ClientOf(server);
}

inline Value Ints(std::initializer_list<int32_t> numbers) { return Tensor::Vector(numbers); }

inline Value Floats(Shape shape) { return Must(Tensor::Zeros(DType::kFloat32, std::move(shape))); }

inline Value Get(Pending<Value>& result) { return Must(std::move(result).Wait()); }

inline void AwaitWaiting(const serving::Server& server, size_t calls) {
  REQUIRE(Eventually([&] { return server.stats().waiting_calls == calls; }));
}

inline void AwaitRunning(const serving::Server& server, size_t calls) {
  REQUIRE(Eventually([&] { return server.stats().running_calls == calls; }));
}

// Lets one test cover a function that is batched in twos, and one that is not batched.
class Caller {
 public:
  explicit Caller(bool batched) : batched_(batched) {}

  // The type, with a leading size of 2 if the function is to be batched.
  std::string Of(const std::string& dtype, const std::string& sizes = "") const {
    if (!batched_) return sizes.empty() ? dtype : dtype + "[" + sizes + "]";
    return dtype + "[2" + (sizes.empty() ? "" : "," + sizes) + "]";
  }

  // Makes the call once for each row of a batch, and checks that all end alike.
  Result operator()(const serving::Client& client, const std::string& name,
                    const Arguments& arguments) const {
    if (!batched_) return client.Call(name, arguments);
    Pending<Value> other = client.CallAsync(name, arguments);
    Result result = client.Call(name, arguments);
    const Result others = std::move(other).Wait();
    CHECK(others == result);
    return result;
  }

  serving::BindOptions options() const {
    return batched_ ? kFullBatches : serving::BindOptions{.batching = serving::Batching::kOff};
  }

  int rows() const { return batched_ ? 2 : 1; }

 private:
  bool batched_;
};

// Holds the callables that enter it, until it is opened or their calls are cancelled.
class Gate {
 public:
  absl::Status Pass(const CancelToken& cancel) {
    const CancelRegistration wake = cancel.OnCancel([state = state_] { state->Notify(); });
    std::unique_lock lock(state_->mutex);
    state_->changed.wait(lock, [&] { return state_->open || cancel.cancelled(); });
    return cancel.status();
  }

  void Open() {
    const std::lock_guard lock(state_->mutex);
    state_->open = true;
    state_->changed.notify_all();
  }

  // Gives back its first argument, once it has passed.
  serving::Callable Echo() {
    return [this](Arguments arguments, const CancelToken& cancel) -> Result {
      const absl::Status passed = Pass(cancel);
      return passed.ok() ? Result(arguments[0]) : passed;
    };
  }

 private:
  struct State {
    void Notify() {
      const std::lock_guard lock(mutex);
      changed.notify_all();
    }
    std::mutex mutex;
    std::condition_variable changed;
    bool open = false;
  };
  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

inline Result First(Arguments arguments, const CancelToken& /*cancel*/) { return arguments[0]; }

inline Expr Twice(const Expr& x) { return x * 2; }

}  // namespace muster::testing
