// Rewrites for the steps of neural networks, so that weights and activations are swept less often.
// A fused node gives the result of those that it replaces, but for rounding.
#pragma once

#include <string_view>

#include "muster/engine/op_table.h"

namespace muster::internal {

// These three add `rate * MatMul(a, b)` to a base, or subtract it if the attribute "subtract" is
// set. They have the MatMul's attributes, and their last input is the rate, if there is one.
// With the attribute kOfFilterAttr, the product is instead Conv2DBackpropFilter of the images `a`
// and the gradient `b`. They then have that node's attributes, and the filter's shape as one more
// input at the end.
inline constexpr std::string_view kOfFilterAttr = "of_filter";
inline constexpr int kUpdateBase = 2;  // The index of the input after `a` and `b`.
// "a, b, base, rate* -> result". The shapes must be the same unless "broadcasts" is set.
inline constexpr std::string_view kMatMulUpdateOp = "_MusterMatMulUpdate";
// "a, b, base, resource, rate* ->", which assigns that result to a variable.
inline constexpr std::string_view kMatMulAssignOp = "_MusterMatMulAssign";
// "a, b, resource, rate* ->", where a variable is the base. The shapes must be the same, and with
// the attribute "descent", the rate must be a scalar and no integer.
inline constexpr std::string_view kMatMulAccumulateOp = "_MusterMatMulAccumulate";

void AddMatMulUpdateOps(OpTable& ops);

// Folds a transpose, a bias, an activation or an update into the product before it, and ReluGrad
// into MaxPoolGrad.
absl::Status FuseNetworks(FlowGraph& graph);

// Moves each update after the other readers of its base, where the edges allow, so that it finds
// the base unshared and works in place.
absl::Status DelayUpdates(FlowGraph& graph);

}  // namespace muster::internal
