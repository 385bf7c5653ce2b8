// Proves that the rows of a batch do not affect each other.
//
// The proof is for one exact set of argument shapes. It follows the axis along which the rows lie
// from the arguments through each node to the results, by the rules in row_rules.h. It learns each
// tensor's shape by running the node's kernel on a sample, which is sound because those rules cover
// only ops whose output shapes follow from input shapes and constants. Whatever it cannot follow
// counts as mixing the rows.
#pragma once

#include <cstdint>
#include <string>

#include "muster/engine/support/engine.h"
#include "muster/values/computation.h"

namespace muster::serving::internal {

// From the weakest claim to the strongest.
enum class Separation : uint8_t {
  kNone,
  // No row reaches another's result. But the function draws random numbers, or has other nodes,
  // such as writes and checks, that see several rows.
  kResults,
  // Each row's result follows from that row, constants and variables, in the
  // same way at every position in the batch. The function may still write variables.
  kComplete,
};

struct RowProof {
  Separation separation = Separation::kComplete;
  std::string obstacle;  // What stands in the way of kComplete, as a clause for a message.
};

// `argument` is the type of what the function is called with: tensors whose sizes are all known,
// and whose leading size is `rows`. The function must have
// compiled. This takes about as long as compiling and running the function.
RowProof ProveRowsSeparate(::muster::internal::Engine& engine, const Computation& function,
                           const Type& argument, int64_t rows);

}  // namespace muster::serving::internal
