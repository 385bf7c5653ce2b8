// Threads that copy one tensor fight over its count of owners, which costs more than a small op.
#pragma once

#include "muster/values/value.h"

namespace muster::internal {

// The deleter of an owner that does nothing but keep a tensor alive. Tensor::Borrow sees to it that
// such owners never form a chain.
struct TensorKeeper {
  void operator()(const void* /*nothing*/) const {}
  Tensor kept;
};

// The same tensor, under a count of its own. Large elements are shared, and never unique().
Tensor WithOwnCount(const Tensor& tensor);

// The same for each tensor and tuple in a value.
Value WithOwnCounts(const Value& value);

// The first `count` names, likewise.
Names WithOwnCount(const Names& names, size_t count);

}  // namespace muster::internal
