#include <algorithm>
#include <limits>
#include <utility>

#include "muster/engine/internal/compiler.h"
#include "muster/engine/internal/specialization.h"
#include "muster/engine/offload/offloading_kernel.h"
#include "muster/engine/support/plan.h"
#include "muster/engine/support/structural_ops.h"

namespace muster::internal {

// Gives each tensor a slot from the instruction that makes it to the last that reads it. A slot
// that is not in use is always empty, which is also how a tensor on an untaken branch shows.
class PlanEmitter {
 public:
  PlanEmitter(const FlowGraph& graph, Compiler& compiler) : graph_(graph), compiler_(compiler) {}

  absl::StatusOr<std::shared_ptr<const Plan>> Emit() && {
    FindLifetimes();
    PlaceConstantsAndArguments();
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      if (NeedsInstruction(index)) MUSTER_RETURN_IF_ERROR(EmitInstruction(index));
    }
    for (const Port& result : graph_.results) plan_->results_.push_back(Read(result));
    // If a tensor is several results, the last of them takes it.
    for (size_t i = graph_.results.size(); i-- > 0;) {
      Place& place = At(graph_.results[i]);
      plan_->results_[i].last_use = place.slot >= 0;
      place.slot = -1;
    }
    plan_->results_optional_ = graph_.is_loop_body;
    if (std::ranges::count(plan_->instructions_, Plan::Reads::kShapes, &Plan::Instruction::reads) >
        0) {
      plan_->specializations_ =
          std::make_shared<Specializations>(plan_->instructions_.size(), plan_->operands_.size());
    }
    return std::move(plan_);
  }

 private:
  static constexpr int kUnread = -1;
  static constexpr int kResult = std::numeric_limits<int>::max();

  // Where a tensor is kept: in a slot, or among the constants.
  struct Place {
    int last_reader = kUnread;
    int32_t slot = -1;
    const Tensor* constant = nullptr;
  };

  struct NodeState {
    std::vector<Place> outputs;
    Place token;                 // Filled if the node ran, for the nodes that come after it.
    std::vector<Place*> guards;  // The node is skipped if one of these is missing.
    bool outputs_may_be_missing = false;
  };

  Place& At(const Port& port) { return states_[port.node].outputs[port.output]; }
  bool IsArgument(int index) const { return graph_.nodes[index].op == kArgumentOp; }
  bool IsPlainConstant(int index) const {
    return graph_.nodes[index].constant() != nullptr && states_[index].guards.empty();
  }
  bool NeedsInstruction(int index) const {
    const bool is_idle = graph_.nodes[index].op == "NoOp" && states_[index].guards.empty();
    return !IsArgument(index) && !IsPlainConstant(index) && !is_idle;
  }

  void FindLifetimes() {
    states_.resize(graph_.nodes.size());
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const FlowNode& node = graph_.nodes[index];
      NodeState& state = states_[index];
      state.outputs.resize(node.num_outputs);
      if (!AcceptsMissingInputs(node.op)) FindGuards(node, state.guards);
      state.outputs_may_be_missing = !state.guards.empty() || MayOmitOutputs(node.op) ||
                                     (IsArgument(index) && graph_.is_loop_body);
      for (const Port& input : node.inputs) At(input).last_reader = index;
      for (Place* guard : state.guards) guard->last_reader = index;
    }
    for (const Port& result : graph_.results) At(result).last_reader = kResult;
  }

  void FindGuards(const FlowNode& node, std::vector<Place*>& guards) {
    for (const Port& input : node.inputs) {
      if (states_[input.node].outputs_may_be_missing) guards.push_back(&At(input));
    }
    for (const int index : node.after) {
      NodeState& source = states_[index];
      if (!source.guards.empty()) {
        guards.push_back(&source.token);
      } else if ((IsArgument(index) && graph_.is_loop_body) || graph_.nodes[index].op == "Merge") {
        guards.push_back(source.outputs.data());  // It is never skipped, but may give nothing.
      }
    }
  }

  // The arguments that are read get the first slots, which Plan::Execute relies on.
  void PlaceConstantsAndArguments() {
    // Reserved, so that operands can point into it.
    plan_->constants_.reserve(std::ranges::count(graph_.nodes, "Const", &FlowNode::op));
    plan_->argument_slots_.assign(graph_.num_arguments, -1);
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const FlowNode& node = graph_.nodes[index];
      if (IsPlainConstant(index)) {
        At({index}).constant = &plan_->constants_.emplace_back(*node.constant());
      } else if (IsArgument(index)) {
        plan_->argument_slots_[*node.attrs.at("index").As<int64_t>()] = Allocate(At({index}));
      }
    }
  }

  int32_t Allocate(Place& place) {
    if (place.last_reader == kUnread) return -1;
    if (free_slots_.empty()) {
      place.slot = plan_->num_slots_++;
    } else {
      place.slot = free_slots_.back();
      free_slots_.pop_back();
    }
    return place.slot;
  }

  Operand Read(const Port& port) { return {.constant = At(port).constant, .slot = At(port).slot}; }

  Plan::Range Append(const std::vector<int32_t>& slots) {
    const auto first = static_cast<uint32_t>(plan_->slot_lists_.size());
    plan_->slot_lists_.insert(plan_->slot_lists_.end(), slots.begin(), slots.end());
    return {first, static_cast<uint32_t>(slots.size())};
  }

  Plan::Range EmitOperands(int index) {
    const std::vector<Port>& inputs = graph_.nodes[index].inputs;
    const auto first = static_cast<uint32_t>(plan_->operands_.size());
    absl::flat_hash_map<int32_t, int> reads;
    for (const Port& input : inputs) ++reads[At(input).slot];
    for (const Port& input : inputs) {
      Operand& operand = plan_->operands_.emplace_back(Read(input));
      operand.last_use =
          operand.slot >= 0 && At(input).last_reader == index && reads[operand.slot] == 1;
    }
    return {first, static_cast<uint32_t>(inputs.size())};
  }

  absl::Status EmitInstruction(int index) {
    const FlowNode& node = graph_.nodes[index];
    NodeState& state = states_[index];
    const OpTraits& traits = compiler_.ops().TraitsOf(node.op);
    Plan::Instruction instruction{.outputs_optional = MayOmitOutputs(node.op),
                                  .stateful = !traits.pure()};
    MUSTER_ASSIGN_OR_RETURN(instruction.kernel, compiler_.MakeKernel(node));
    if (compiler_.engine().options().device) {
      instruction.kernel =
          MakeOffloadingKernel(std::move(instruction.kernel), graph_, index, compiler_);
    }
    instruction.inputs = EmitOperands(index);
    if (instruction.stateful) {
      instruction.name_hash = HashOfNodeName(node.name);
    } else if (state.guards.empty()) {
      instruction.reads = traits.reads_only_shapes ? Plan::Reads::kShapes : Plan::Reads::kInputs;
    }

    std::vector<int32_t> slots;
    for (const Place* guard : state.guards) slots.push_back(guard->slot);
    instruction.guards = Append(slots);

    // Outputs get their slots before inputs give theirs up, so that the two never share one.
    slots.clear();
    for (Place& output : state.outputs) slots.push_back(Allocate(output));
    instruction.outputs = Append(slots);
    instruction.token = Allocate(state.token);

    slots.clear();
    std::vector<Place*> read = state.guards;
    for (const Port& input : node.inputs) read.push_back(&At(input));
    for (Place* place : read) {
      if (place->last_reader == index && place->slot >= 0) {
        slots.push_back(std::exchange(place->slot, -1));
      }
    }
    instruction.releases = Append(slots);
    free_slots_.insert(free_slots_.end(), slots.begin(), slots.end());

    plan_->instructions_.push_back(std::move(instruction));
    plan_->labels_.push_back({node.op, node.name});
    return absl::OkStatus();
  }

  const FlowGraph& graph_;
  Compiler& compiler_;
  std::shared_ptr<Plan> plan_ = std::make_shared<Plan>();
  std::vector<NodeState> states_;
  std::vector<int32_t> free_slots_;
};

absl::StatusOr<std::shared_ptr<const Plan>> Plan::Emit(const FlowGraph& graph, Compiler& compiler) {
  return PlanEmitter(graph, compiler).Emit();
}

}  // namespace muster::internal
