#pragma once

#include <cstdint>
#include <string_view>

#include "muster/gpu/primitives/program.h"

namespace muster::gpu {

// What an elementwise function takes, and how a kernel writes it.
struct FunctionInfo {
  bool Takes(DType dtype) const;

  Function function;
  std::string_view name;
  int arity;

  // Expressions in which $0, $1 and $2 are the operands. For integers, $U is
  // an unsigned type in which they wrap around, $S is whether they are signed, $W is their width
  // less one, and $M has all their bits set. Empty if the function does not take that kind.
  std::string_view of_floats;
  std::string_view of_integers;
  bool takes_bools = false;

  // Whether it costs so much more than an addition that it should not be computed twice.
  bool costly = false;
};

const FunctionInfo& InfoOf(Function function);

}  // namespace muster::gpu
