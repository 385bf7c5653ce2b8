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
#include "muster/engine/support/tensor_spec.h"

namespace muster::internal {

// A plan's instructions for the shapes that one run met. Each that reads a shape has become a check
// of it, and what follows from shapes and constants alone has become a constant. Slots and kernels
// are the plan's, so a run whose check fails goes on in the plan, and the bits are the same.
class Specialization {
 public:
  // The constants of one are at most this large in all.
  static constexpr size_t kMostBytes = size_t{32} << 10;

  // Runs one of the plan's instructions, or only checks the dtypes and shapes of its operands.
  struct Action {
    uint32_t instruction;
    uint32_t first_operand;
    int32_t first_spec = -1;  // Not negative for a check.
  };

  std::span<const Action> actions() const { return actions_; }
  const Operand* OperandsOf(const Action& action) const {
    return operands_.data() + action.first_operand;
  }

  bool CheckHolds(const Action& check, size_t num_operands, const Tensor* slots) const;

  // Puts the constants that are live before this instruction in their slots. The number of
  // instructions stands for the end.
  void Restore(size_t instruction, Tensor* slots) const;

  size_t MemorySize() const;

 private:
  friend class Specializer;

  struct Constant {
    Tensor value;
    int32_t slot;
    size_t made_by;
    size_t released_by;
  };

  std::vector<Action> actions_;
  std::vector<Operand> operands_;
  std::vector<TensorSpec> specs_;
  std::deque<Constant> known_;  // Operands point into it.
  std::vector<const Constant*> results_;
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
  std::vector<Specialization::Constant*> known_;  // By slot; null if its tensor is not known.
  size_t bytes_ = 0;
  Specialization::Action action_{};  // That of the current instruction.
  bool inputs_known_ = false;
};

// Those of one plan, by the dtypes and shapes of its arguments: at most kMostArgumentKeys, within a
// budget of memory. Arguments that come later run the plan as it is. Safe on any thread.
class Specializations {
 public:
  // The sizes of the plan, from which the budget follows.
  Specializations(size_t num_instructions, size_t num_operands);

  // Null if there is none. Takes no lock.
  const Specialization* Find(std::span<const Tensor> arguments) const;

  bool full() const { return full_.load(std::memory_order_relaxed); }
  size_t budget_bytes() const { return budget_bytes_; }

  // Does nothing if there is no room, or the key has one.
  void Add(std::vector<TensorSpec> key, std::unique_ptr<const Specialization> specialization);

 private:
  struct Entry {
    std::vector<TensorSpec> key;
    std::unique_ptr<const Specialization> specialization;
  };

  const size_t budget_bytes_;
  // A hash table with linear probing, which is at most half full. A bucket is set only once.
  std::array<std::atomic<const Entry*>, 2 * kMostArgumentKeys> buckets_{};
  std::atomic<bool> full_ = false;

  std::mutex mutex_;  // Guards the rest.
  std::deque<Entry> entries_;
  size_t bytes_ = 0;
};

}  // namespace muster::internal
