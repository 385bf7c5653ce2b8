#include "muster/builder/internal/trace.h"

#include <algorithm>
#include <set>

#include "muster/builder/internal/operands.h"

namespace muster::internal {
namespace {

bool FitsInGraph(const Wire& wire) { return wire.type.is_tensor() || wire.type.is_sequence(); }

}  // namespace

std::vector<Wire> TracedBody::parameter_wires() const {
  return parameter ? WiresOf(*parameter) : std::vector<Wire>();
}

Purity TracedBody::purity() const {
  Purity most = Purity::kPure;
  for (const OperationPtr& step : steps) most = std::max(most, step->purity);
  return most;
}

bool TracedBody::is_graph() const {
  return std::ranges::none_of(steps, [](const OperationPtr& step) { return step->op.empty(); }) &&
         std::ranges::all_of(parameter_wires(), FitsInGraph) &&
         std::ranges::all_of(captures, FitsInGraph);
}

absl::Status TracedBody::CheckIsGraph(std::string_view op) const {
  if (is_graph()) return absl::OkStatus();
  return InvalidArgument(op,
                         ": its body runs inside a graph, so it can use tensors and sequences, "
                         "but no federated value, intrinsic or Call");
}

Expr ApplyBody(std::string_view op, const Body& body, const std::optional<Expr>& argument) {
  if (argument && !argument->ok()) return *argument;
  const size_t count = body.num_parameters();
  if (!argument && count == 0) return body({});
  if (argument && count == 1) return body({&*argument, 1});
  if (argument && argument->type().is_tuple() && argument->elements().size() == count) {
    return body(argument->elements());
  }
  return InvalidArgument(op, ": a function of ", count, " parameters cannot take ",
                         argument ? argument->type().ToString() : "no argument");
}

absl::StatusOr<TracedBody> TraceBody(std::string_view op, const std::optional<Type>& parameter,
                                     const Body& body) {
  OpenBody open;
  TracedBody traced;
  if (parameter) traced.parameter = AddOperation({.result = *parameter});
  traced.result = ApplyBody(op, body, traced.parameter);
  MUSTER_RETURN_IF_ERROR(open.first_error);
  MUSTER_RETURN_IF_ERROR(traced.result.status());
  const std::vector<Wire> results = WiresOf(traced.result);
  MUSTER_RETURN_IF_ERROR(OpenBody::CheckVisible(results));

  traced.effects = open.effects;
  Ancestry ancestry = FindAncestry(results, traced.effects, [&](const Wire& wire) {
    return wire.source->body != open.id && wire.source->body != Operation::kAnyBody;
  });
  std::erase_if(ancestry.operations,
                [](const OperationPtr& step) { return step->op.empty() && !step->form; });
  traced.steps = std::move(ancestry.operations);
  traced.captures = std::move(ancestry.boundary);
  return traced;
}

absl::StatusOr<TracedBody> TraceBody(std::string_view op, const std::optional<Type>& parameter,
                                     const Body& body, std::string_view role, const Type& result) {
  const auto conformed = [&](const std::optional<Expr>& argument) {
    return Conform(op, role, ApplyBody(op, body, argument), result);
  };
  if (!parameter) return TraceBody(op, parameter, [&] { return conformed(std::nullopt); });
  return TraceBody(op, parameter, [&](const Expr& argument) { return conformed(argument); });
}

absl::StatusOr<TracedBody> TraceStep(std::string_view op, const Type& initial,
                                     const std::optional<Type>& item, const Body& step) {
  // Each turn but the last forgets a size or gains a name, so there are few.
  Type state = initial;
  while (true) {
    const Type assumed = state;
    const Type parameter = item ? Type::Tuple({state, *item}) : state;
    absl::StatusOr<TracedBody> traced = TraceBody(op, parameter, [&](const Expr& argument) {
      const Expr next = ApplyBody(op, step, argument);
      if (next.ok()) state = GeneralizeTypes(state, next.type()).value_or(state);
      return Conform(op, "the next state", next, state);
    });
    if (!traced.ok() || state == assumed) return traced;
  }
}

std::vector<Wire> CapturesOf(std::span<const TracedBody> bodies) {
  std::vector<Wire> captures;
  std::set<Wire::Key> seen;
  for (const TracedBody& body : bodies) {
    for (const Wire& wire : body.captures) {
      if (seen.insert(wire.key()).second) captures.push_back(wire);
    }
  }
  return captures;
}

std::vector<Wire> ConstantsOf(std::span<const TracedBody> bodies) {
  std::vector<Wire> constants;
  std::set<Wire::Key> seen;
  const auto add = [&](const Wire& wire) {
    const bool constant = wire.source->body == Operation::kAnyBody;
    if (constant && seen.insert(wire.key()).second) constants.push_back(wire);
  };
  for (const TracedBody& body : bodies) {
    for (const OperationPtr& step : body.steps) {
      if (step->body != Operation::kAnyBody) std::ranges::for_each(step->operands(), add);
    }
    std::ranges::for_each(WiresOf(body.result), add);
  }
  return constants;
}

Expr TupleOfWires(std::span<const Wire> wires) {
  std::vector<Expr> elements;
  for (const Wire& wire : wires) elements.push_back(FromWire(wire));
  return MakeTuple(std::move(elements));
}

}  // namespace muster::internal
