#include "muster/executors/eager/sequence_intrinsics.h"

#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "muster/base/limits.h"
#include "muster/builder/support/reductions.h"
#include "muster/engine/support/dataset.h"
#include "muster/engine/support/engine.h"
#include "muster/executors/eager/map_stage.h"
#include "muster/executors/support/call_directly.h"
#include "muster/values/support/components.h"

namespace muster::internal {
namespace {

constexpr int64_t kAll = std::numeric_limits<int64_t>::max();

const Type* ParameterOf(const Computation& function) {
  return function.type() && function.type()->is_function() ? function.type()->parameter() : nullptr;
}

// The argument of a sequence intrinsic, with element types from the intrinsic's where it has none.
std::optional<Value> Typed(std::optional<Value> argument, const Computation& intrinsic) {
  const Type* const parameter = ParameterOf(intrinsic);
  if (!argument || parameter == nullptr) return argument;
  return std::move(*argument).WithNamesFrom(*parameter);
}

absl::StatusOr<Sequence> ExpectSequence(const Value& value, std::string_view uri) {
  if (value.is_sequence()) return value.sequence();
  return InvalidArgument(uri, " takes a sequence, but got ", Quote(value.ToString()));
}

// Calls a function for the next element, with draws of its own and on the intrinsic's clock.
absl::StatusOr<Value> CallForElement(DirectCaller& caller, const Value& function, Value argument,
                                     RunContext& run) {
  absl::StatusOr<Value> result = CallDirectly(caller, function, std::move(argument),
                                              run.clock.Lend(run.NextRandomKey()), run.cancel);
  run.clock.TakeBack();
  return result;
}

absl::StatusOr<Value> Reduce(const Sequence& sequence, Value state, const Value& step,
                             DirectCaller& caller, RunContext& run) {
  MUSTER_RETURN_IF_ERROR(ForEachElement(sequence, kAll, run, [&](Value element) -> absl::Status {
    Value pair = TupleOf(std::move(state), std::move(element));
    MUSTER_ASSIGN_OR_RETURN(state, CallForElement(caller, step, std::move(pair), run));
    return absl::OkStatus();
  }));
  return state;
}

absl::StatusOr<Value> Sum(const Sequence& sequence, DirectCaller& caller, RunContext& run) {
  if (!sequence.element_type()) return InvalidArgument("sequence_sum needs the element type");
  // The first element shows the sizes that the type leaves unknown.
  Type element = *sequence.element_type();
  MUSTER_RETURN_IF_ERROR(ForEachElement(sequence, 1, run, [&](const Value& first) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(element, first.GetType());
    return absl::OkStatus();
  }));
  MUSTER_RETURN_IF_ERROR(CheckReducible("sequence_sum", "federated_sum", element));
  MUSTER_ASSIGN_OR_RETURN(const Reduction sum, MakeReduction("federated_sum", element));
  MUSTER_ASSIGN_OR_RETURN(Value zero, caller.Call(sum.zero, std::nullopt, run.key, run.cancel));
  MUSTER_ASSIGN_OR_RETURN(Value total,
                          Reduce(sequence, std::move(zero), sum.accumulate, caller, run));
  return caller.Call(sum.report, std::move(total), run.key, run.cancel);
}

// For a function that cannot be a dataset stage.
absl::StatusOr<Value> MapNow(const Value& function, const Sequence& sequence, const Type& mapped,
                             DirectCaller& caller, RunContext& run) {
  constexpr size_t kMostBytes = size_t{256} << 20;
  std::vector<Value> elements;
  size_t bytes = 0;
  MUSTER_RETURN_IF_ERROR(ForEachElement(sequence, kAll, run, [&](Value element) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(),
                            CallForElement(caller, function, std::move(element), run));
    bytes += elements.back().MemorySize();
    if (bytes <= kMostBytes) return absl::OkStatus();
    return ResourceExhausted(
        "sequence_map is not lazy for a function with variables, tables or "
        "intrinsics, and its result is above ",
        kMostBytes >> 20, " MiB");
  }));
  MUSTER_ASSIGN_OR_RETURN(Sequence result, Sequence::FromElements(mapped, elements));
  return result;
}

absl::StatusOr<Value> Map(const Value& function, const Sequence& sequence,
                          const Computation& intrinsic, DirectCaller& caller, RunContext& run) {
  std::optional<Type> mapped;
  if (ParameterOf(intrinsic) != nullptr && intrinsic.type()->result().is_sequence()) {
    mapped = intrinsic.type()->result().element();
  } else if (function.is_computation() && ParameterOf(function.computation()) != nullptr) {
    mapped = function.computation().type()->result();
  }
  if (!mapped || !sequence.element_type()) {
    return InvalidArgument("sequence_map needs the types of its function and its sequence");
  }
  MUSTER_RETURN_IF_ERROR(Type::Sequence(*mapped).Validate());
  absl::StatusOr<Sequence> lazy =
      AppendMapStage(sequence, function, *mapped, *run.engine.options().ops);
  if (lazy.ok()) return *std::move(lazy);
  return MapNow(function, sequence, *mapped, caller, run);
}

}  // namespace

bool IsSequenceIntrinsic(std::string_view uri) {
  return uri == "sequence_map" || uri == "sequence_reduce" || uri == "sequence_sum";
}

absl::StatusOr<Value> CallSequenceIntrinsic(const Computation& intrinsic,
                                            std::optional<Value> argument, DirectCaller& caller,
                                            RunContext& run) {
  const std::string_view uri = intrinsic.As<Computation::Intrinsic>()->uri;
  // The function that one is given may call it again, and each call has a RunContext of its own.
  thread_local int depth = 0;
  const auto leave = absl::MakeCleanup([] { --depth; });
  if (++depth > GetLimits().max_call_depth) {
    return InvalidArgument("calls of ", uri, " nest deeper than ", GetLimits().max_call_depth,
                           " levels (max-call-depth)");
  }
  argument = Typed(std::move(argument), intrinsic);
  if (uri == "sequence_sum") {
    MUSTER_ASSIGN_OR_RETURN(const Sequence sequence,
                            ExpectSequence(argument.value_or(Value()), uri));
    return Sum(sequence, caller, run);
  }
  if (uri == "sequence_map") {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Value> parts, Unpack(std::move(argument), 2, uri));
    MUSTER_ASSIGN_OR_RETURN(const Sequence sequence, ExpectSequence(parts[1], uri));
    return Map(parts[0], sequence, intrinsic, caller, run);
  }
  MUSTER_ASSIGN_OR_RETURN(std::vector<Value> parts, Unpack(std::move(argument), 3, uri));
  MUSTER_ASSIGN_OR_RETURN(const Sequence sequence, ExpectSequence(parts[0], uri));
  return Reduce(sequence, std::move(parts[1]), parts[2], caller, run);
}

absl::Status ForEachElement(const Sequence& sequence, int64_t limit, RunContext& run,
                            absl::FunctionRef<absl::Status(Value)> visit) {
  MUSTER_ASSIGN_OR_RETURN(const auto iterator,
                          IterateSequence(sequence, run, /*to_end=*/limit == kAll));
  for (int64_t count = 0; count < limit; ++count) {
    MUSTER_RETURN_IF_ERROR(run.cancel.status());
    std::vector<Tensor> components;
    MUSTER_ASSIGN_OR_RETURN(const bool more, iterator->Next(run, components));
    if (!more) break;
    Value element;
    if (sequence.element_type()) {
      MUSTER_ASSIGN_OR_RETURN(element,
                              FromComponents(*sequence.element_type(), std::move(components)));
    } else {
      element = components.size() == 1 ? Value(components[0])
                                       : Value::Tuple({components.begin(), components.end()});
    }
    MUSTER_RETURN_IF_ERROR(visit(std::move(element)));
  }
  return absl::OkStatus();
}

}  // namespace muster::internal
