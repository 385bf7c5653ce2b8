#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "muster/engine/kernel.h"
#include "muster/engine/support/run_context.h"

namespace muster::internal {

class Compiler;
struct FlowGraph;
class Specialization;
class Specializations;

// A compiled graph or function: a flat list of instructions over slots. Any number of
// threads may run it at once. It specialises itself on the shapes that it meets, which changes no
// result.
class Plan {
 public:
  // Makes the kernels of a sorted, acyclic graph, and gives its tensors their slots.
  static absl::StatusOr<std::shared_ptr<const Plan>> Emit(const FlowGraph& graph,
                                                          Compiler& compiler);

  int num_arguments() const { return static_cast<int>(argument_slots_.size()); }
  int num_results() const { return static_cast<int>(results_.size()); }

  // In a run that shares state, it takes the lock for stateful instructions, gives it up for the
  // others, and leaves it as it found it.
  //
  // Moves the arguments in, so that unique ones can be updated in place, and sets the results. The
  // two spans may overlap. Fails with INVALID_ARGUMENT if either has the wrong length, and stops
  // soon after the run is cancelled. Never throws.
  absl::Status Run(RunContext& run, std::span<Tensor> arguments, std::span<Tensor> results) const;

  // About how much memory it holds, without the plans that its kernels call.
  size_t MemorySize() const;

  // The op of each instruction, in order.
  std::vector<std::string> Ops() const;

 private:
  friend class PlanEmitter;
  friend class Specializer;

  // What an instruction's outputs follow from: its inputs' shapes, its inputs, or more than those.
  enum class Reads : uint8_t { kShapes, kInputs, kMore };

  // A part of one of the arrays below.
  struct Range {
    uint32_t first = 0;
    uint32_t count = 0;
  };

  struct Instruction {
    Kernel kernel;
    Range inputs;            // Of operands_.
    Range outputs;           // Of slot_lists_; -1 for one that nothing reads.
    Range releases;          // Of slot_lists_: the slots that nothing later reads.
    Range guards;            // Of slot_lists_: the instruction is skipped if one of them is empty.
    int32_t token = -1;      // A slot that is filled if the instruction ran, for others' guards.
    uint64_t name_hash = 0;  // Of its node, if it is stateful.
    bool outputs_optional = false;
    bool stateful = false;
    Reads reads = Reads::kMore;
  };

  struct Label {
    std::string op;
    std::string node;
  };

  absl::Status Execute(RunContext& run, Tensor* slots) const;
  absl::Status ExecuteFrom(size_t first, RunContext& run, Tensor* slots) const;
  absl::Status ExecuteSpecialized(const Specialization& specialization, RunContext& run,
                                  Tensor* slots) const;
  absl::Status ExecuteOne(const Instruction& instruction, const Operand* inputs, RunContext& run,
                          Tensor* slots) const;
  void ReleaseInputs(const Instruction& instruction, Tensor* slots) const;
  std::span<const int32_t> Slots(Range range) const {
    return {slot_lists_.data() + range.first, range.count};
  }

  std::vector<Instruction> instructions_;
  std::vector<Label> labels_;  // One for each instruction.
  std::vector<Operand> operands_;
  std::vector<int32_t> slot_lists_;
  std::vector<Tensor> constants_;
  std::vector<int32_t> argument_slots_;  // -1 for one that nothing reads.
  std::vector<Operand> results_;
  std::shared_ptr<Specializations> specializations_;  // Null unless it reads shapes.
  int32_t num_slots_ = 0;
  bool results_optional_ = false;
};

}  // namespace muster::internal
