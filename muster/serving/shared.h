// State that a Server's functions share with the program that hosts it.
//
// These are handles: copies refer to the same object, which lasts through restarts and for as long
// as any handle does. All methods are safe on any thread, and inside a callable. A value of the
// wrong type gives INVALID_ARGUMENT.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "muster/base/cancellation.h"
#include "muster/builder/state.h"
#include "muster/values/value.h"

namespace muster::serving {
namespace internal {
class Runtime;
}  // namespace internal

// Holds a tensor, or a tuple of them.
class SharedVariable {
 public:
  absl::StatusOr<Value> Read() const;

  // Every call that starts after this returns sees the value. It copies no elements.
  absl::Status Assign(Value value) const;

  // The same variable, for the body of a graph that is bound to the same server.
  const Variable& InGraph() const;

 private:
  friend class Server;
  struct Parts;
  static absl::StatusOr<SharedVariable> Make(std::shared_ptr<internal::Runtime> runtime,
                                             std::string_view name, Value initial);
  explicit SharedVariable(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

// Holds tensors, or tuples of them, first in and first out.
//
// Enqueueing blocks while it is full, and dequeueing while it has too few, until `cancel` is
// cancelled. Inside a callable they also stop when its call is cancelled.
class SharedQueue {
 public:
  absl::Status Enqueue(Value element, const CancelToken& cancel = {}) const;
  absl::StatusOr<Value> Dequeue(const CancelToken& cancel = {}) const;

  // The same for several elements, stacked along a first axis.
  absl::Status EnqueueMany(Value elements, const CancelToken& cancel = {}) const;
  absl::StatusOr<Value> DequeueMany(int count, const CancelToken& cancel = {}) const;

  absl::StatusOr<int64_t> Size() const;

  // After this enqueueing fails, and dequeueing more than is left gives OUT_OF_RANGE.
  absl::Status Close() const;

  // The same queue, for the body of a graph that is bound to the same server. A graph that waits on
  // it holds no thread.
  const Queue& InGraph() const;

 private:
  friend class Server;
  struct Parts;
  static absl::StatusOr<SharedQueue> Make(std::shared_ptr<internal::Runtime> runtime,
                                          std::string_view name, const Type& element,
                                          int64_t capacity);
  explicit SharedQueue(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace muster::serving
