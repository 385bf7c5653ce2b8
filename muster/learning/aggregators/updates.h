// Treats an update, which is a flat tuple of tensors, as one vector.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "muster/builder/expr.h"
#include "muster/learning/aggregator.h"

namespace muster::internal {

// Of a tensor or a tuple whose shapes are known.
int64_t ElementsIn(const Type& type);

// In float64, where the squares of float32 numbers cannot overflow.
Expr EuclideanNorm(const Expr& update);

// All the elements in one vector, and back.
Expr AsVector(const Expr& update);
Expr FromVector(const Expr& vector, const Type& update);

// <values,indices>: the `count` greatest along the last axis, the greatest first. Among equals, the
// earliest wins.
Expr Greatest(const Expr& x, const Expr& count);

// A float64 bound on norms, after a round in which this share of the clients was within it (Andrew
// et al., 2021).
Expr AdaptedBound(const Expr& bound, const Expr& share_within, double quantile, double rate);

// Refuses an algorithm whose clients send something that passes by the aggregator, where an
// attacker could do what `aggregator` is there to prevent.
absl::Status CheckSeesAll(std::string_view aggregator, const AlgorithmTraits& algorithm);

}  // namespace muster::internal
