#include "muster/executors/federating/step_runner.h"

#include <utility>

#include "muster/base/limits.h"
#include "muster/base/status.h"
#include "muster/engine/support/offload.h"
#include "muster/executors/call_origin.h"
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

absl::StatusOr<Value> ResolveMember(DirectCaller& caller, const Value& member, int64_t client,
                                    const CancelToken& cancel) try {
  if (!NeedsResolving(member)) return member;
  MUSTER_RETURN_IF_ERROR(cancel.status());
  const ScopedCallOrigin origin({CallRole::kResolve, client});
  return caller.Call(IntrinsicValue(kResolveUri), member, {}, cancel);
} catch (...) {
  return StatusFromCurrentException();
}

StepRunner::StepRunner(const Pass& pass, DirectCaller& caller, MemberCache& cache)
    : pass_(pass), caller_(caller), cache_(cache), readers_(pass.steps.size()) {
  for (const ClientStep& step : pass.steps) {
    uses_cache_ |= step.cache_id != Digest();
    for (const int input : step.inputs) ++readers_[input];
  }
  for (const Sink& sink : pass.sinks) ++readers_[sink.step];
}

void StepRunner::Run(int64_t offset, std::optional<GivenMembers> given, Members& members,
                     const CancelToken& cancel) {
  members.readers_ = readers_;
  members.values_.resize(readers_.size(), Value());
  members.same_.resize(readers_.size());
  const int64_t client = pass_.range.ClientAt(offset);
  const ScopedCallOrigin origin({CallRole::kClient, client});
  const std::vector<bool> to_run =
      uses_cache_ ? TakeFromCache(client, members) : std::vector<bool>();
  for (int index = 0; index < std::ssize(readers_); ++index) {
    if (uses_cache_ && !to_run[index]) continue;
    const ClientStep& step = pass_.steps[index];
    members.values_[index] = given && step.kind == ClientStep::Kind::kGiven
                                 ? std::move((*given)[index])
                                 : RunStep(index, offset, members, cancel);
    if (uses_cache_) AddToCache(step, client, members.values_[index]);
  }
}

// Fills in the members that the cache has, and tells which steps the sinks then still need.
std::vector<bool> StepRunner::TakeFromCache(int64_t client, Members& members) {
  std::vector<bool> to_run(pass_.steps.size());
  for (const Sink& sink : pass_.sinks) to_run[sink.step] = true;
  for (auto index = std::ssize(to_run) - 1; index >= 0; --index) {
    if (!to_run[index]) continue;
    const ClientStep& step = pass_.steps[index];
    if (std::optional<Value> cached = cache_.Find({step.cache_id, client})) {
      members.values_[index] = *std::move(cached);
      to_run[index] = false;
    } else {
      for (const int input : step.inputs) to_run[input] = true;
    }
  }
  return to_run;
}

void StepRunner::AddToCache(const ClientStep& step, int64_t client,
                            const absl::StatusOr<Value>& member) {
  if (step.cache_id == Digest() || !member.ok() || HasDeviceTensor(*member)) return;
  constexpr size_t kBytesOfEntry = 256;
  const size_t bytes = member->MemorySize() + kBytesOfEntry;
  if (bytes <= kMemberCacheBytes / 4) cache_.Insert({step.cache_id, client}, *member, bytes);
}

absl::StatusOr<Value> StepRunner::RunStep(int index, int64_t offset, Members& members,
                                          const CancelToken& cancel) {
  const ClientStep& step = pass_.steps[index];
  const int64_t client = pass_.range.ClientAt(offset);
  const auto key = [&] { return step.key.ForClient(client); };
  switch (step.kind) {
    case ClientStep::Kind::kGiven:
      return ResolveMember(caller_, step.members()[offset], client, cancel);
    case ClientStep::Kind::kSame:
      // Threads that shared one value would contend for its reference counts at every client.
      if (!members.same_[index]) members.same_[index] = WithOwnCounts(step.operands[0]);
      return ResolveMember(caller_, *members.same_[index], client, cancel);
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
      MUSTER_ASSIGN_OR_RETURN(Value keys, members.Take(step.inputs[0]));
      MUSTER_RETURN_IF_ERROR(BringToHost(keys));
      const OutsideLockstep outside;  // A sequence holds its slices in host memory.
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

absl::StatusOr<Value> StepRunner::Select(int index, const Value& keys, const CancelToken& cancel) {
  const ClientStep& step = pass_.steps[index];
  MUSTER_RETURN_IF_ERROR(CheckKeys(step, keys));
  const ScopedCallOrigin origin({CallRole::kSelect});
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
