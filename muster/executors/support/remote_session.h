// The remote executor, and what it needs of a transport. muster/service/ supplies the transports.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "muster/executors/call_origin.h"
#include "muster/executors/executor.h"

namespace muster::internal {

// Names a value within a session. Never 0.
using Ref = uint64_t;

// One of an executor's four Create calls.
struct Creation {
  // A plain value, with no inputs; a call of inputs[0], on inputs[1] if there is one; a tuple of
  // the inputs; or a selection from inputs[0].
  std::variant<Value, CallOptions, Names, Selector> what;
  std::vector<Ref> inputs;
  CallOrigin origin;  // Of a call.
};

// The driver's end of a session at a worker. Requests take effect in the order that they were made.
// All methods are safe on any thread, and none waits. The session ends when this is destroyed,
// which its unfinished Computes delay.
class RemoteSession {
 public:
  virtual ~RemoteSession() = default;

  // `ref` is new and below 2^63. It must be disposed of, unless this fails.
  virtual absl::Status Create(Ref ref, Creation creation) = 0;
  virtual Pending<Value> Compute(Ref ref, const CancelToken& cancel) = 0;
  virtual void Dispose(Ref ref) = 0;

  // OK until the session is known to be lost, and from then on the reason.
  virtual absl::Status health() const = 0;
};

// Forwards to a session. It calls `open`, which must not wait, for the first value, and again for
// the first value after the session is lost or the executor is closed.
std::shared_ptr<Executor> MakeSessionExecutor(std::function<std::shared_ptr<RemoteSession>()> open);

}  // namespace muster::internal
