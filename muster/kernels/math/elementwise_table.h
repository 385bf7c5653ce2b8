// Where the elementwise ops are defined. Each gets a kernel, and can be found by name.
#pragma once

#include <map>
#include <string_view>

#include "muster/kernels/math/elementwise.h"

namespace muster::internal {

// Names and signatures are string literals.
struct ElementwiseTable {
  // A new op, with no loops yet: see Define in row_loops.h.
  UnaryOp& Unary(std::string_view name, std::string_view signature = "x -> y");
  BinaryOp& Binary(std::string_view name, std::string_view signature = "x, y -> z");

  std::map<std::string_view, UnaryOp> unary;
  std::map<std::string_view, BinaryOp> binary;
};

void DefineArithmetic(ElementwiseTable& table);
void DefineDivision(ElementwiseTable& table);
void DefineElementaryFunctions(ElementwiseTable& table);
void DefineSpecialFunctions(ElementwiseTable& table);
void DefineLogic(ElementwiseTable& table);

}  // namespace muster::internal
