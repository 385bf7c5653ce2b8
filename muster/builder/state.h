// State inside one graph. It lasts for one call of the computation, and cannot be passed across a
// Call or a federated operator. Its methods take effect in the order in which they are written,
// also from the bodies of loops and branches. A mistake in one of them fails Build.
#pragma once

#include <cstdint>

#include "muster/builder/expr.h"

namespace muster {

// Holds a tensor or a tuple of them. Copies refer to the same variable. No gradient flows from what
// is read to what was assigned.
class Variable {
 public:
  // Later values must be assignable to the type of `initial`.
  explicit Variable(const Expr& initial);

  Expr Read() const;
  void Assign(const Expr& value) const;
  void AssignAdd(const Expr& amount) const;

 private:
  Type type_;
  Expr handles_;
};

// Holds tensors, or tuples of them, first in and first out. Copies refer to the same queue, and so
// does each run of a loop's body that makes one. Nothing else runs while a federated call waits, so
// there it is an error to enqueue when it is full or to dequeue when it is empty.
class Queue {
 public:
  // The element's shapes must be fully known.
  Queue(const Type& element, int64_t capacity);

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
  Type element_;
  Expr handle_;
};

}  // namespace muster
