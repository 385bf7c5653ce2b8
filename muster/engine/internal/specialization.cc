#include "muster/engine/internal/specialization.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace muster::internal {
namespace {

// Mixes in the sizes of one argument. The low bits of a product are weak, so the high ones are
// used.
uint64_t AddToHash(uint64_t hash, const Shape& shape) {
  constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
  for (const int64_t size : shape) hash = (hash + size) * kOddMultiplier;
  return hash;
}

size_t FirstBucket(uint64_t hash) { return (hash >> 32) % (2 * kMostArgumentKeys); }
size_t NextBucket(size_t bucket) { return (bucket + 1) % (2 * kMostArgumentKeys); }

// The plan cache is charged for the whole budget at load, so it is in proportion to the plan. The
// lower bound leaves a small plan room for constants, and the upper one keeps a large plan from
// pushing others out of the cache.
size_t BudgetFor(size_t num_instructions, size_t num_operands) {
  const size_t per_key = num_instructions * sizeof(Tensor) + num_operands * sizeof(Operand);
  return std::clamp(kMostArgumentKeys * per_key, size_t{512} << 10, size_t{8} << 20);
}

}  // namespace

size_t Specialization::MemorySize() const {
  size_t bytes = sizeof(*this) + actions_.size() * sizeof(Action) +
                 operands_.size() * sizeof(Operand) + specs_.size() * sizeof(TensorSpec);
  for (const Constant& constant : known_) bytes += sizeof(Constant) + constant.value.byte_size();
  return bytes;
}

bool Specialization::CheckHolds(const Action& check, size_t num_operands,
                                const Tensor* slots) const {
  for (size_t i = 0; i < num_operands; ++i) {
    const Operand& operand = OperandsOf(check)[i];
    if (operand.constant != nullptr) continue;
    if (!specs_[check.first_spec + i].Matches(slots[operand.slot])) return false;
  }
  return true;
}

void Specialization::Restore(size_t instruction, Tensor* slots) const {
  if (instruction == end_) {
    for (const Constant* known : results_) slots[known->slot] = known->value;
    return;
  }
  for (const Constant& known : known_) {
    if (known.made_by < instruction && instruction <= known.released_by) {
      slots[known.slot] = known.value;
    }
  }
}

void Specializer::Before(size_t instruction, const Tensor* slots) {
  const Plan::Instruction& original = plan_.instructions_[instruction];
  action_ = {static_cast<uint32_t>(instruction), static_cast<uint32_t>(out_->operands_.size())};
  inputs_known_ = true;
  const std::span inputs(plan_.operands_.data() + original.inputs.first, original.inputs.count);
  for (Operand operand : inputs) {
    if (operand.constant == nullptr && known_[operand.slot] != nullptr) {
      operand = {.constant = &known_[operand.slot]->value};
    }
    inputs_known_ = inputs_known_ && operand.constant != nullptr;
    out_->operands_.push_back(operand);
  }
  // A variant keeps its shape inside its object, where a check would not see it.
  const auto is_variant = [&](const Operand& operand) {
    return operand.constant == nullptr && slots[operand.slot].dtype() == DType::kVariant;
  };
  if (original.reads != Plan::Reads::kShapes || inputs_known_ ||
      std::ranges::any_of(inputs, is_variant)) {
    return;
  }
  action_.first_spec = static_cast<int32_t>(out_->specs_.size());
  for (const Operand& operand : inputs) {
    out_->specs_.push_back(operand.constant == nullptr ? TensorSpec::Of(slots[operand.slot])
                                                       : TensorSpec());
  }
}

void Specializer::After(size_t instruction, const Tensor* slots) {
  const Plan::Instruction& original = plan_.instructions_[instruction];
  const bool same_in_every_run =
      action_.first_spec >= 0 || (inputs_known_ && original.reads != Plan::Reads::kMore);
  const bool folded = same_in_every_run && KeepOutputs(instruction, slots);
  if (!folded) action_.first_spec = -1;
  if (folded && inputs_known_) {
    out_->operands_.resize(action_.first_operand);
  } else {
    out_->actions_.push_back(action_);
  }
  for (const int32_t slot : plan_.Slots(original.releases)) {
    if (known_[slot] != nullptr) known_[slot]->released_by = instruction;
    known_[slot] = nullptr;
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
  for (const Specialization::Constant* known : known_) {
    if (known != nullptr) out_->results_.push_back(known);
  }
  return std::move(out_);
}

Specializations::Specializations(size_t num_instructions, size_t num_operands)
    : budget_bytes_(BudgetFor(num_instructions, num_operands)) {}

const Specialization* Specializations::Find(std::span<const Tensor> arguments) const {
  uint64_t hash = 0;
  for (const Tensor& argument : arguments) hash = AddToHash(hash, argument.shape());
  for (size_t bucket = FirstBucket(hash);; bucket = NextBucket(bucket)) {
    const Entry* const entry = buckets_[bucket].load(std::memory_order_acquire);
    if (entry == nullptr) return nullptr;
    if (AllMatch(entry->key, arguments)) return entry->specialization.get();
  }
}

void Specializations::Add(std::vector<TensorSpec> key,
                          std::unique_ptr<const Specialization> specialization) {
  uint64_t hash = 0;
  for (const TensorSpec& spec : key) hash = AddToHash(hash, spec.shape);
  const std::lock_guard lock(mutex_);
  if (full()) return;
  size_t bucket = FirstBucket(hash);
  for (; buckets_[bucket].load() != nullptr; bucket = NextBucket(bucket)) {
    if (buckets_[bucket].load()->key == key) return;  // Another thread met these shapes too.
  }
  bytes_ += specialization->MemorySize() + key.size() * sizeof(TensorSpec);
  if (bytes_ <= budget_bytes_) {
    entries_.push_back({std::move(key), std::move(specialization)});
    buckets_[bucket].store(&entries_.back(), std::memory_order_release);
  }
  full_ = bytes_ > budget_bytes_ || entries_.size() == kMostArgumentKeys;
}

}  // namespace muster::internal
