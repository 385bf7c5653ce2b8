#include "muster/engine/internal/specialization.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace muster::internal {

bool Specialization::Passes(const Step& check, size_t num_operands, const Tensor* slots) const {
  for (size_t i = 0; i < num_operands; ++i) {
    const Operand& operand = OperandsOf(check)[i];
    if (operand.constant != nullptr) continue;
    // A variant keeps its shape inside.
    const Tensor& tensor = slots[operand.slot];
    const Shape& expected = shapes_[check.first_shape + i];
    if (tensor.dtype() == DType::kVariant || tensor.rank() != expected.rank()) return false;
    for (int axis = 0; axis < expected.rank(); ++axis) {
      if (tensor.dim(axis) != expected[axis]) return false;
    }
  }
  return true;
}

void Specialization::Restore(size_t instruction, Tensor* slots) const {
  if (instruction == end_) {
    for (const Known* known : results_) slots[known->slot] = known->value;
    return;
  }
  for (const Known& known : known_) {
    if (known.made_by < instruction && instruction <= known.released_by) {
      slots[known.slot] = known.value;
    }
  }
}

void Specializer::Before(size_t instruction, const Tensor* slots) {
  const Plan::Instruction& original = plan_.instructions_[instruction];
  step_ = {static_cast<uint32_t>(instruction), static_cast<uint32_t>(out_->operands_.size())};
  inputs_known_ = true;
  const std::span inputs(plan_.operands_.data() + original.inputs.first, original.inputs.count);
  for (Operand operand : inputs) {
    if (operand.constant == nullptr && known_[operand.slot] != nullptr) {
      operand = {.constant = &known_[operand.slot]->value};
    }
    inputs_known_ = inputs_known_ && operand.constant != nullptr;
    out_->operands_.push_back(operand);
  }
  const auto is_variant = [&](const Operand& operand) {
    return operand.constant == nullptr && slots[operand.slot].dtype() == DType::kVariant;
  };
  if (original.reads != Plan::Reads::kShapes || inputs_known_ ||
      std::ranges::any_of(inputs, is_variant)) {
    return;
  }
  step_.first_shape = static_cast<int32_t>(out_->shapes_.size());
  for (const Operand& operand : inputs) {
    out_->shapes_.push_back(operand.constant == nullptr ? slots[operand.slot].shape() : Shape());
  }
}

void Specializer::After(size_t instruction, const Tensor* slots) {
  const Plan::Instruction& original = plan_.instructions_[instruction];
  const bool follows =
      step_.first_shape >= 0 || (inputs_known_ && original.reads != Plan::Reads::kMore);
  const bool folded = follows && KeepOutputs(instruction, slots);
  if (!folded) step_.first_shape = -1;
  if (folded && inputs_known_) {
    out_->operands_.resize(step_.first_operand);
  } else {
    out_->steps_.push_back(step_);
  }
  for (const int32_t slot : plan_.Slots(original.releases)) {
    if (auto* const known = std::exchange(known_[slot], nullptr)) known->released_by = instruction;
  }
}

bool Specializer::KeepOutputs(size_t instruction, const Tensor* slots) {
  // A large tensor is better made afresh, and then updated in place.
  constexpr size_t kLargestKept = Specialization::kMostBytes / 8;
  const std::span outputs = plan_.Slots(plan_.instructions_[instruction].outputs);
  size_t bytes = bytes_;
  for (const int32_t slot : outputs) {
    if (slot < 0) continue;
    if (!IsPlain(slots[slot].dtype()) || slots[slot].byte_size() > kLargestKept) return false;
    bytes += slots[slot].byte_size();
  }
  if (bytes > Specialization::kMostBytes) return false;
  bytes_ = bytes;
  for (const int32_t slot : outputs) {
    if (slot < 0) continue;
    Tensor value = slots[slot];
    value.MakeUnique();  // It may be a view of something large.
    out_->known_.push_back(
        {std::move(value), slot, instruction, std::numeric_limits<size_t>::max()});
    known_[slot] = &out_->known_.back();
  }
  return true;
}

std::unique_ptr<const Specialization> Specializer::Finish() && {
  out_->end_ = plan_.instructions_.size();
  for (const Specialization::Known* known : known_) {
    if (known != nullptr) out_->results_.push_back(known);
  }
  return std::move(out_);
}

uint64_t Specializations::KeyOf(std::span<const Tensor> arguments) {
  constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
  uint64_t key = 0;
  for (const Tensor& argument : arguments) {
    for (const int64_t size : argument.shape()) key = (key + size) * kOddMultiplier;
  }
  return key;
}

const Specialization* Specializations::Find(uint64_t key) const {
  for (const Entry& entry : std::span(entries_).first(count_.load(std::memory_order_acquire))) {
    if (entry.key == key) return entry.specialization.get();
  }
  return nullptr;
}

void Specializations::Add(uint64_t key, std::unique_ptr<const Specialization> specialization) {
  const std::lock_guard lock(adding_);
  if (full() || Find(key) != nullptr) return;
  entries_[count_] = {key, std::move(specialization)};
  ++count_;
}

}  // namespace muster::internal
