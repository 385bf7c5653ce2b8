// Reading a sequence an element at a time, from one step of a session to the next.
#pragma once

#include <string_view>
#include <utility>

#include "muster/builder/expr.h"

namespace muster {

// A place in a sequence, which lives on the device where it is declared. Copies refer to the same
// iterator, and its methods take effect in the order written, as a Variable's do.
class SequenceIterator {
 public:
  // Over the sequence that a body without parameters gives, from the first use on. The body may
  // read nothing from around it but constants. The iterator is the session's own.
  static SequenceIterator OneShot(const Body& sequence);

  // The iterator of this name, shared as Variable::Shared is. Next is FAILED_PRECONDITION until it
  // is initialised.
  static SequenceIterator Shared(std::string_view name, const Type& element);

  // The iterator that has this Handle. On any device but its own, or with elements of another type,
  // that is INVALID_ARGUMENT.
  static SequenceIterator FromHandle(const Expr& handle, const Type& element);

  // Goes to the start of this sequence.
  void Initialize(const Expr& sequence) const;

  // The next element. Past the end it is OUT_OF_RANGE.
  Expr Next() const;

  // A scalar string that cannot be guessed.
  Expr Handle() const;

 private:
  SequenceIterator(Type element, Expr resource)
      : element_(std::move(element)), resource_(std::move(resource)) {}

  Type element_;
  Expr resource_;
};

}  // namespace muster
