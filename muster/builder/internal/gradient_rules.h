// How a gradient passes back through each op.
#pragma once

#include <cstddef>
#include <map>
#include <string_view>
#include <vector>

#include "muster/builder/internal/operation.h"

namespace muster::internal {

// Asks for the gradient of input `index`, given that of the op's first output.
struct Backward {
  const Expr& x() const { return inputs[index]; }
  const Expr& y(int output = 0) const { return outputs[output]; }

  template <typename T>
  T attr(std::string_view name) const {
    return *operation->attrs.find(name)->second.As<T>();
  }

  OperationPtr operation;
  std::vector<Expr> inputs;
  std::vector<Expr> outputs;
  Expr gradient;
  size_t index = 0;
};

// A rule may count on the attributes and constant inputs that the builder's own function gives the
// op. Its result has the shape of the input.
using GradientRule = Expr (*)(const Backward&);
using GradientRules = std::map<std::string_view, GradientRule>;

// Null if there is none.
GradientRule FindGradientRule(const Operation& operation);

// The families.
GradientRules ElementwiseGradients();
GradientRules ArrayGradients();
GradientRules NetworkGradients();

// Sums `gradient` over the axes along which `x` was broadcast to meet a tensor of shape `other`.
Expr Unbroadcast(const Expr& gradient, const Expr& x, const PartialShape& other);

}  // namespace muster::internal
