#include "muster/executors/federating/step_runner.h"

#include <utility>

#include "muster/base/limits.h"
#include "muster/base/status.h"
#include "muster/executors/eager/builtins.h"
#include "muster/executors/internal/tuples.h"
#include "muster/values/support/own_count.h"

namespace muster::internal {
namespace {

// The errors of a secure select go to the driver, so they must not hold a client's keys.
bool IsSecure(const ClientStep& select) { return select.operands.size() > 2; }

absl::Status CheckKeys(const ClientStep& step, const Value& keys) {
  if (!keys.is_tensor() || keys.tensor().dtype() != DType::kInt32 || keys.tensor().rank() != 1 ||
      keys.tensor().size() == 0) {
    return InvalidArgument("a client's keys must be an int32 vector that is not empty, but are ",
                           keys.is_tensor() ? keys.tensor().TypeString() : "no tensor");
  }
  // Each slice becomes a node of the client's sequence.
  if (keys.tensor().size() > GetLimits().max_graph_nodes) {
    return ResourceExhausted("a client has ", keys.tensor().size(), " keys, above the limit of ",
                             GetLimits().max_graph_nodes, " (max-graph-nodes)");
  }
  if (!IsSecure(step)) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(
      Annotate(step.operands[2].CheckType(Type::Tensor(DType::kInt32)), "max key"));
  const int32_t largest = step.operands[2].tensor().scalar<int32_t>();
  for (const int32_t key : keys.tensor().values<int32_t>()) {
    if (key < 0 || key > largest) {
      return InvalidArgument("a key is outside the range from 0 to ", largest);
    }
  }
  return absl::OkStatus();
}

}  // namespace

StepRunner::StepRunner(const Pass& pass, DirectCaller& caller)
    : pass_(pass), caller_(caller), readers_(pass.steps.size()) {
  for (const ClientStep& step : pass.steps) {
    for (const int input : step.inputs) ++readers_[input];
  }
  for (const Sink& sink : pass.sinks) ++readers_[sink.step];
}

void StepRunner::Run(int64_t offset, Members& members, const CancelToken& cancel) {
  members.readers_ = readers_;
  members.values_.resize(readers_.size(), Value());
  members.same_.resize(readers_.size());
  for (int index = 0; index < std::ssize(readers_); ++index) {
    members.values_[index] = RunStep(index, offset, members, cancel);
  }
}

absl::StatusOr<Value> StepRunner::RunStep(int index, int64_t offset, Members& members,
                                          const CancelToken& cancel) {
  const ClientStep& step = pass_.steps[index];
  const auto key = [&] { return step.key.ForClient(pass_.range.ClientAt(offset)); };
  switch (step.kind) {
    case ClientStep::Kind::kGiven:
      return Resolve(step.members()[offset], cancel);
    case ClientStep::Kind::kSame:
      // Threads that shared one value would contend for its reference counts at every client.
      if (!members.same_[index]) members.same_[index] = WithOwnCounts(step.operands[0]);
      return Resolve(*members.same_[index], cancel);
    case ClientStep::Kind::kEval:
      return caller_.Call(step.operands[0], std::nullopt, key(), cancel);
    case ClientStep::Kind::kMap: {
      MUSTER_ASSIGN_OR_RETURN(Value argument, members.Take(step.inputs[0]));
      if (step.inputs.size() == 1) {
        return caller_.Call(step.operands[0], std::move(argument), key(), cancel);
      }
      MUSTER_ASSIGN_OR_RETURN(const Value id, members.Take(step.inputs[1]));
      MUSTER_RETURN_IF_ERROR(Annotate(id.CheckType(Type::Tensor(DType::kInt64)), "a client's id"));
      // Not ForClient, whose clock has room only for numbers below the size of the cohort.
      return caller_.Call(step.operands[0], std::move(argument),
                          step.key.Derive(id.tensor().scalar<int64_t>()), cancel);
    }
    case ClientStep::Kind::kSelect: {
      MUSTER_ASSIGN_OR_RETURN(const Value keys, members.Take(step.inputs[0]));
      return Select(index, keys, cancel);
    }
    case ClientStep::Kind::kZip:
      break;
  }
  std::vector<Value> elements;
  elements.reserve(step.inputs.size());
  for (const int input : step.inputs) {
    MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(), members.Take(input));
  }
  return CheckedTuple(std::move(elements), step.names);
}

absl::StatusOr<Value> StepRunner::Resolve(const Value& member, const CancelToken& cancel) {
  if (!NeedsResolving(member)) return member;
  return caller_.Call(IntrinsicValue(kResolveUri), member, {}, cancel);
}

absl::StatusOr<Value> StepRunner::Select(int index, const Value& keys, const CancelToken& cancel) {
  const ClientStep& step = pass_.steps[index];
  MUSTER_RETURN_IF_ERROR(CheckKeys(step, keys));
  std::vector<Value> slices;
  for (const int32_t key : keys.tensor().values<int32_t>()) {
    std::optional<Value> slice = slices_.Find({index, key});
    if (!slice) {
      // The random key follows the slice, so it does not matter which client asks first.
      absl::StatusOr<Value> selected = caller_.Call(
          step.operands[1], TupleOf(step.operands[0], key), step.key.Derive(key), cancel);
      if (!selected.ok() && IsSecure(step) && !cancel.cancelled()) {
        return Error(selected.status().code(),
                     "the function of a secure select failed for one of the keys; its message is "
                     "withheld, as it may hold the key, and federated_select shows it");
      }
      MUSTER_ASSIGN_OR_RETURN(slice, std::move(selected));
      slices_.Insert({index, key}, *slice, slice->MemorySize());
    }
    slices.push_back(*std::move(slice));
  }
  MUSTER_ASSIGN_OR_RETURN(const Type element, slices[0].GetType());
  MUSTER_ASSIGN_OR_RETURN(Sequence sequence, Sequence::FromElements(element, slices));
  return sequence;
}

}  // namespace muster::internal
