#pragma once

#include <memory>
#include <optional>

#include "muster/engine/internal/dataset.h"

namespace muster::internal {

// What a dataset's variant tensor refers to; kernels/data/ has the ops that make them. It may hold
// state, such as a cache, so it is used by one thread at a time. It keeps no RunContext, and may
// outlive the call that made it.
class Dataset : public Object {
 public:
  virtual std::unique_ptr<Iterator> Iterate() const = 0;

  // The program that makes this dataset, with the present content of the state that it captured.
  virtual absl::StatusOr<Sequence> ToSequence(std::optional<Type> element_type) const = 0;
};

}  // namespace muster::internal
