// Runs an optimiser's rule over its variables: all of them, or the rows that indices pick.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "muster/engine/op_table.h"
#include "muster/kernels/math/elementwise.h"

namespace muster::internal {

// What varies a rule.
struct RuleFlags {
  bool sparse;  // Whether the op takes indices.
  bool nesterov;
  bool update_slots;
  bool linear_times_rate;
};

// A run of elements to update. All have one dtype, and come in the order of the op's inputs.
struct RuleOperands {
  static constexpr int kMaxVariables = 4;
  static constexpr int kMaxScalars = 6;

  std::array<void*, kMaxVariables> variables;
  std::array<const void*, kMaxScalars> scalars;
  const void* gradient;
  int64_t count;
  RuleFlags flags;
};

struct OptimizerRule {
  int num_variables;
  // Null for a dtype that is computed as a Wider() one, or is not supported.
  PerDType<void (*)(const RuleOperands&)> loops;
};

// Adds the op "Resource" + `name`, and the op `name` on references if TensorFlow has one.
// The op's variables are its first inputs. Of the others, one is named "grad", one may be named
// "indices", and the rest are scalars.
void AddOptimizerOp(OpTable& ops, const std::string& name, std::string_view inputs,
                    const OptimizerRule& rule);

}  // namespace muster::internal
