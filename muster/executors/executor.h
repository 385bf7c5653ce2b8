// The interface that every layer of a stack implements.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "muster/base/cancellation.h"
#include "muster/base/pending.h"
#include "muster/base/random_key.h"
#include "muster/values/value.h"

namespace muster {

// Refers to a value inside the executor that made it. Cheap to copy, and safe on any thread. The
// value is disposed of when the last copy goes; values derived from it still compute. A handle may
// outlive its executor.
class Handle {
 public:
  // What an executor keeps for a value. Each executor derives its own.
  class State {
   public:
    virtual ~State() = default;
  };

  // Refers to nothing. Using it gives INVALID_ARGUMENT, as does using another executor's handle.
  Handle() = default;
  explicit Handle(std::shared_ptr<State> state) : state_(std::move(state)) {}

  // The state if it is a T; otherwise null. The second form gives up this copy of the handle.
  template <typename T>
  std::shared_ptr<T> As() const& {
    return std::dynamic_pointer_cast<T>(state_);
  }
  template <typename T>
  std::shared_ptr<T> As() && {
    return std::dynamic_pointer_cast<T>(std::move(state_));
  }

 private:
  std::shared_ptr<State> state_;
};

// Picks a tuple's element, by index or by name.
using Selector = std::variant<size_t, std::string>;

struct CallOptions {
  // Decides the call's random draws. Without one, the executor takes RandomKey::Fresh(). A layer
  // that forwards a call forwards its options.
  std::optional<RandomKey> key;
};

// Calls functions on the calling thread, with no handles in between. A call then costs little
// more than its work, and a function that gets the only copy of a tensor may update
// it in place, as a fold does with its accumulator.
class DirectCaller {
 public:
  virtual ~DirectCaller() = default;

  // Gives what its executor would compute for CreateCall with this key. It is called on many of
  // Muster's compute threads at once, so it must not throw, nor wait for other work. To keep folds
  // in place, pass `argument` on by std::move and keep no copy of it. `function` may be one of
  // Muster's internal intrinsics, so a layer passes on whatever it does not know.
  virtual absl::StatusOr<Value> Call(const Value& function, std::optional<Value> argument,
                                     const RandomKey& key, const CancelToken& cancel) = 0;
};

// Builds up a computation from values, and computes its results. All methods are safe on any
// thread.
//
// The Create methods never wait for work, and never fail: a failure is a value. It keeps its status
// code, skips whatever consumes it, and comes out of Compute. Passing a handle by std::move lets
// the executor reuse the value's memory.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual Handle CreateValue(Value value) = 0;
  virtual Handle CreateCall(Handle function, std::optional<Handle> argument,
                            const CallOptions& options = {}) = 0;
  virtual Handle CreateTuple(std::vector<Handle> elements, Names names = {}) = 0;
  virtual Handle CreateSelection(Handle source, Selector selector) = 0;

  // Starts the work that the value needs. Work stops when its last waiter is cancelled, and a later
  // Compute starts it again. The result arrives even if the executor is destroyed first.
  virtual Pending<Value> Compute(Handle value, const CancelToken& cancel = {}) = 0;

  // Frees what is kept between calls, such as caches and connections, here and in the executors
  // below. Earlier handles may then fail, but the executor serves new values as before.
  virtual void Close() {}

  // Null unless the executor can make calls directly. A concurrent or federating executor asks its
  // child once, and sends calls to the direct caller in place of the methods above. A child that
  // has none may block, so it is called through handles on the blocking pool. The eager executor
  // has one, and the lambda and tracing executors have one if their child does. The caller may
  // outlive its executor.
  virtual std::shared_ptr<DirectCaller> direct_caller() { return nullptr; }
};

}  // namespace muster
