// What the proof in row_proof.h knows about each op.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "muster/engine/op_traits.h"
#include "muster/engine/support/flow_graph.h"

namespace muster::serving::internal {

// One output of a node whose kernel has accepted these inputs, so its attributes are well formed.
// The dtypes and shapes are those of every run. The values are too, but only for fixed inputs.
struct NodeSample {
  const ::muster::internal::FlowNode& node;
  std::span<const Tensor> inputs;
  const Tensor& output;
  int output_index;
  int64_t rows;  // Of the batch.
};

// The axis of the output that an axis of an input becomes, if there is one. Provided that both
// have one size, the output at each position along it reads the input at that position alone, and
// is computed in the same way at every position.
using AxisRule = std::optional<int> (*)(const NodeSample& sample, int input, int axis);

enum class OpRole : uint8_t {
  kComputes,
  kReshapes,  // As kComputes, but the two axes may differ in size.
  kDraws,     // As kComputes, with random numbers.
  kReadsShapes,
  kPassesOn,  // Its outputs are its inputs.
  kChecks,    // It has no output, and changes nothing.
  kSwitches,  // These three choose a branch.
  kMerges,
  kCallsBranch,
  kMakesVariable,
  kReadsVariable,
  kGathersFromVariable,
  kWritesVariable,
};

struct OpFacts {
  OpRole role = OpRole::kComputes;
  AxisRule follow = nullptr;
  // The inputs whose values decide the output's shape or the rule's answer.
  InputSet fixed_inputs;
};

// Null for an op of which nothing is known.
const OpFacts* FindOpFacts(std::string_view op, const OpTraits& traits);

}  // namespace muster::serving::internal
