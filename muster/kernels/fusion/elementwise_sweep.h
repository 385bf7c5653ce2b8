#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "muster/kernels/fusion/elementwise_chain.h"

namespace muster::internal {

// One pass of a chain over float32 operands, in tiles that stay in the first-level cache. It calls
// the loops that the ops' own kernels call, so the bits are theirs.
class Sweep {
 public:
  // Keeps pointers to the operands' elements, and works out the steps that read only single ones.
  Sweep(const Chain& chain, std::span<const Tensor> operands);
  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;

  // The operand whose shape the result has. Null unless each operand is float32, and has that shape
  // or a single element; then the chain must run unfused.
  const Tensor* model() const { return model_; }

  // `out` is the elements of an operand, or overlaps none.
  void Run(RunContext& run, float* out) const;

 private:
  // Where a value's elements are.
  struct Place {
    enum class Kind : uint8_t { kSingle, kOperand, kScratch, kResult };
    Kind kind;
    int scratch;            // Which scratch tile.
    const float* elements;  // Of a single value or an operand.
  };

  // `out = x + scale * y`, or with a minus.
  using ScaledRow = void (*)(const float* x, float scale, const float* y, float* out,
                             int64_t count);

  // One of the three rows is set.
  struct Instruction {
    UnaryRow unary;
    BinaryRow binary;
    ScaledRow scaled;
    float scale;
    Place x;
    Place y;
    Place out;
  };

  bool Compile(const Chain& chain, std::span<const Tensor> operands);
  // Makes `next` do the work of `product` too, if it can. Nothing else may read that product.
  static bool TryMerge(const Instruction& product, Instruction& next);
  static void Execute(const Instruction& instruction, const float* x, const float* y, float* out,
                      int64_t count);
  void RunRange(int64_t first, int64_t end, float* out) const;

  const Tensor* model_;
  int64_t size_ = 0;
  std::array<float, Chain::kMaxValues> singles_;
  std::array<Instruction, Chain::kMaxSteps> instructions_;
  int num_instructions_ = 0;
  const float* single_result_ = nullptr;  // Set if every operand is single.
};

}  // namespace muster::internal
