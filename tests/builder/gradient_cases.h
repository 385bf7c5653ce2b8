// A function for each gradient rule, to be differentiated at a random point.
#pragma once

#include <string>
#include <vector>

#include "muster/builder/expr.h"

namespace muster::testing {

struct GradientCase {
  // Seeded float64 inputs.
  std::vector<Value> Point() const;

  // Their type. Without `rows_known`, it does not tell the size of a first axis.
  Type Parameter(bool rows_known) const;

  // A scalar that weighs each element of function(x) differently.
  Expr Scalar(const Expr& x) const;

  std::string name;
  std::vector<Shape> inputs;
  Body function;
  double step = 1e-6;
  double tolerance = 1e-6;
};

std::vector<GradientCase> GradientCases();

}  // namespace muster::testing
