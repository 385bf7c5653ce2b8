// Plans without their shape arithmetic.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "muster/engine/support/plan.h"

namespace muster::internal {

// A plan's instructions for the shapes that one run met. Each that reads a shape has become a check
// of it, and what follows from shapes and constants alone has become a constant. Slots and kernels
// are the plan's, so a run whose check fails goes on in the plan, and the bits are the same.
class Specialization {
 public:
  // The constants of one are at most this large in all.
  static constexpr size_t kMostBytes = size_t{32} << 10;

  struct Step {
    uint32_t instruction;
    uint32_t first_operand;
    int32_t first_shape = -1;  // If not negative, the step only checks the shapes of its operands.
  };

  std::span<const Step> steps() const { return steps_; }
  const Operand* OperandsOf(const Step& step) const {
    return operands_.data() + step.first_operand;
  }

  bool Passes(const Step& check, size_t num_operands, const Tensor* slots) const;

  // Puts the constants that are live before this instruction in their slots. The number of
  // instructions stands for the end.
  void Restore(size_t instruction, Tensor* slots) const;

 private:
  friend class Specializer;

  struct Known {
    Tensor value;
    int32_t slot;
    size_t made_by;
    size_t released_by;
  };

  std::vector<Step> steps_;
  std::vector<Operand> operands_;
  std::vector<Shape> shapes_;
  std::deque<Known> known_;  // Operands point into it.
  std::vector<const Known*> results_;
  size_t end_ = 0;
};

// Writes a Specialization by watching a run. Each instruction in turn is shown to it before it
// runs, and then before its inputs are released.
class Specializer {
 public:
  explicit Specializer(const Plan& plan) : plan_(plan), known_(plan.num_slots_) {}

  void Before(size_t instruction, const Tensor* slots);
  void After(size_t instruction, const Tensor* slots);
  std::unique_ptr<const Specialization> Finish() &&;

 private:
  bool KeepOutputs(size_t instruction, const Tensor* slots);

  const Plan& plan_;
  std::unique_ptr<Specialization> out_ = std::make_unique<Specialization>();
  std::vector<Specialization::Known*> known_;  // By slot; null if its tensor is not known.
  size_t bytes_ = 0;
  Specialization::Step step_{};  // That of the current instruction.
  bool inputs_known_ = false;
};

// Those of one plan, for the first few shapes of its arguments. Safe on any thread.
class Specializations {
 public:
  static constexpr size_t kMost = 8;

  // Only a hint, since a specialization checks all that it relies on.
  static uint64_t KeyOf(std::span<const Tensor> arguments);

  // Null if there is none.
  const Specialization* Find(uint64_t key) const;
  bool full() const { return count_.load(std::memory_order_relaxed) == kMost; }

  // Does nothing if there is no room, or the key has one.
  void Add(uint64_t key, std::unique_ptr<const Specialization> specialization);

 private:
  struct Entry {
    uint64_t key = 0;
    std::unique_ptr<const Specialization> specialization;
  };

  std::mutex adding_;
  std::atomic<size_t> count_ = 0;  // These entries never change again.
  std::array<Entry, kMost> entries_;
};

}  // namespace muster::internal
