#pragma once

#include <memory>
#include <optional>

#include "muster/engine/support/dataset.h"

namespace muster::internal {

// What a dataset's variant tensor refers to; kernels/data/ has the ops that make them. It may hold
// state, such as a cache, so it is used by one thread at a time. It keeps no RunContext, and may
// outlive the call that made it.
class Dataset : public Object {
 public:
  virtual std::unique_ptr<Iterator> Iterate() const = 0;

  // Whether it has no end, unless it has no element at all.
  virtual bool endless() const = 0;

  // Iterate, for a reader that stops only at the end. If there is none, the pass soon fails.
  std::unique_ptr<Iterator> IterateToEnd() const;

  // The program that makes this dataset, with the present content of the state that it captured.
  virtual absl::StatusOr<Sequence> ToSequence(std::optional<Type> element_type) const = 0;
};

}  // namespace muster::internal
