// Elementwise ops that run as one node.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "muster/engine/kernel.h"
#include "muster/kernels/math/elementwise.h"

namespace muster::internal {

// An expression with one result, as a list of steps. Its values are numbered: first the operands,
// and then the result of each step. The last is the chain's.
class Chain {
 public:
  static constexpr int kMaxSteps = 16;
  static constexpr int kMaxOperands = kMaxSteps + 1;
  static constexpr int kMaxValues = kMaxOperands + kMaxSteps;

  // A chain's attributes: each step's op, the node that it was, and the values that it reads, all
  // in one list.
  static constexpr std::string_view kOpsAttr = "step_ops";
  static constexpr std::string_view kNodesAttr = "step_nodes";
  static constexpr std::string_view kReadsAttr = "step_reads";

  struct Step {
    std::string op;
    std::string node;
    const UnaryOp* unary = nullptr;  // One of these two is set.
    const BinaryOp* binary = nullptr;
    int x = 0;
    int y = 0;  // The same as `x` for a unary op.
  };

  // How many inputs the op has, if it maps float32 to float32 and so can be a step; otherwise 0.
  static int Arity(std::string_view op);

  // Fails with INVALID_ARGUMENT unless the attributes describe a chain that reads all its values.
  static absl::StatusOr<Chain> Read(NodeInfo& node, int num_operands);

  // The chain of `op(target, this chain)`, where the target is a new, first operand.
  absl::StatusOr<Chain> AppliedToTarget(const std::string& op, const std::string& node) const;

  int num_operands() const { return num_operands_; }
  const std::vector<Step>& steps() const { return steps_; }
  int last_reader(int value) const { return last_readers_[value]; }  // A step, or -1.

  // Runs the ops one after another, exactly as their own kernels would. Moves from the operands.
  absl::StatusOr<Tensor> RunUnfused(std::span<Tensor> operands) const;

 private:
  static absl::StatusOr<Chain> Make(int num_operands, std::span<const std::string> ops,
                                    std::span<const std::string> nodes, std::span<const int> reads);

  int num_operands_ = 0;
  std::vector<Step> steps_;
  std::vector<int> last_readers_;
};

}  // namespace muster::internal
