// State inside a graph. Its methods take effect in the order in which they are written, also from
// the bodies of loops and branches. A mistake in one of them fails Build.
//
// What a constructor makes lasts for one call of the computation, and cannot be passed across a
// Call or a federated operator. What is Shared belongs to the place where the graph runs, a
// function server or a device of a session, and all graphs there reach it by its name; anywhere
// else it too lasts for one call. It may be declared outside Build, and then used in any.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "muster/builder/expr.h"

namespace muster {

// Holds a tensor or a tuple of them. Copies refer to the same variable. No gradient flows from what
// is read to what was assigned.
class Variable {
 public:
  // Later values must be assignable to the type of `initial`.
  explicit Variable(const Expr& initial);

  // Reading it is FAILED_PRECONDITION until it has been assigned. The leaves of a tuple are
  // variables of their own, named "NAME/0", "NAME/1" and so on, depth first.
  static Variable Shared(std::string_view name, const Type& type);

  // A scalar bool.
  Expr IsInitialized() const;

  Expr Read() const;
  void Assign(const Expr& value) const;
  void AssignAdd(const Expr& amount) const;

 private:
  Variable(Type type, Expr handles) : type_(std::move(type)), handles_(std::move(handles)) {}

  Type type_;
  Expr handles_;
};

// Holds tensors, or tuples of them, first in and first out. Copies refer to the same queue, and so
// does each run of a loop's body that makes one. To enqueue when it is full, or to dequeue when it
// is empty, waits if other calls share the queue, and is an error if none can.
class Queue {
 public:
  // The element's shapes must be fully known.
  Queue(const Type& element, int64_t capacity);

  static Queue Shared(std::string_view name, const Type& element, int64_t capacity);

  void Enqueue(const Expr& element) const;
  Expr Dequeue() const;

  // The same for several elements, stacked along a first axis.
  void EnqueueMany(const Expr& elements) const;
  Expr DequeueMany(int count) const;

  // An int32.
  Expr Size() const;

  // After this nothing can be enqueued.
  void Close() const;

 private:
  Queue(Expr handle, Type element) : element_(std::move(element)), handle_(std::move(handle)) {}

  Type element_;
  Expr handle_;
};

}  // namespace muster
