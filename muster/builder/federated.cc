#include "muster/builder/federated.h"

#include "muster/builder/internal/computation_writer.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/support/map_by_id.h"
#include "muster/builder/support/reductions.h"

namespace muster {
namespace {

using internal::EmitIntrinsic;
using internal::FunctionExpr;
using internal::MakeTuple;
using internal::TraceBody;
using internal::TracedBody;

std::string UriAt(std::string_view stem, Placement placement) {
  return Concat(stem, placement == Placement::kServer ? "_at_server" : "_at_clients");
}

Type Placed(const Type& member, Placement placement) {
  return Type::Federated(member, placement, /*all_equal=*/placement == Placement::kServer);
}

bool IsUnplacedData(const Type& type) {
  return !type.Contains(Type::Kind::kFederated) && !type.Contains(Type::Kind::kFunction);
}

Type MembersOf(const Type& type) {
  if (!type.is_tuple()) return type.member();
  std::vector<Type> members;
  for (const Type& element : type.elements()) members.push_back(MembersOf(element));
  return Type::Tuple(std::move(members), type.names());
}

Expr Zipped(std::string_view op, const Expr& values) {
  if (!values.ok() || values.type().is_federated()) return values;
  const std::vector<Type> leaves = values.type().Leaves();
  for (const Type& leaf : leaves) {
    if (!leaf.is_federated()) {
      return InvalidArgument(op, ": expected a federated value, not ", leaf,
                             "; see FederatedValue");
    }
    if (leaf.placement() != leaves.front().placement()) {
      return InvalidArgument(op, ": cannot zip ", leaves.front(), " and ", leaf,
                             ": the placements differ; see FederatedBroadcast");
    }
  }
  if (leaves.empty())
    return InvalidArgument(op, ": expected a federated value, not ", values.type());
  const Placement placement = leaves.front().placement();
  return EmitIntrinsic(UriAt("federated_zip", placement), values,
                       Placed(MembersOf(values.type()), placement));
}

// One federated value at the placement. That it is all-equal is forgotten.
Expr ZippedAt(std::string_view op, const Expr& values, Placement placement) {
  const Expr zipped = Zipped(op, values);
  if (!zipped.ok()) return zipped;
  const Type expected = Placed(zipped.type().member(), placement);
  if (zipped.type().placement() != placement) {
    return InvalidArgument(op, ": expected ", expected, ", not ", zipped.type());
  }
  return internal::Retype(zipped, expected);
}

// Fails unless the traced function can run at one participant.
absl::StatusOr<TracedBody> Local(std::string_view op, absl::StatusOr<TracedBody> function) {
  if (!function.ok()) return function;
  std::vector<Type> types{function->result.type()};
  for (const internal::Wire& capture : function->captures) types.push_back(capture.type);
  for (const internal::OperationPtr& step : function->steps) {
    if (step->result.Contains(Type::Kind::kFederated)) types.push_back(step->result);
  }
  for (const Type& type : types) {
    if (!IsUnplacedData(type)) {
      return InvalidArgument(op, ": its function runs at one place, so it cannot use ", type,
                             "; pass federated values to it as a tuple");
    }
  }
  return function;
}

Expr Reduced(std::string_view op, std::string_view uri, const Expr& values) {
  const Expr value = ZippedAt(op, values, Placement::kClients);
  MUSTER_RETURN_IF_ERROR(value.status());
  MUSTER_RETURN_IF_ERROR(internal::CheckReducible(op, uri, value.type().member()));
  return EmitIntrinsic(uri, value, Type::AtServer(value.type().member()));
}

Expr Select(std::string_view op, std::string_view uri, const Expr& keys, const Expr& max_key,
            const Expr& source, const Body& select) {
  const Type key = Type::Tensor(DType::kInt32);
  const Expr operands = MakeTuple({ZippedAt(op, keys, Placement::kClients),
                                   internal::Conform(op, "max_key", max_key, Type::AtServer(key)),
                                   ZippedAt(op, source, Placement::kServer)});
  MUSTER_RETURN_IF_ERROR(operands.status());
  if (!Type::Tensor(DType::kInt32, {-1}).IsAssignableFrom(operands[0].type().member())) {
    return InvalidArgument(op, ": the keys must be {int32[?]}@CLIENTS, not ", keys.type());
  }
  const Type parameter = Type::Tuple({operands[2].type().member(), key});
  MUSTER_ASSIGN_OR_RETURN(const TracedBody traced, Local(op, TraceBody(op, parameter, select)));
  MUSTER_RETURN_IF_ERROR(internal::CheckLeaves(op, traced.result.type(), internal::kAnyDType));
  return EmitIntrinsic(uri,
                       MakeTuple({operands[0], operands[1], operands[2], FunctionExpr(traced)}),
                       Type::AtClients(Type::Sequence(traced.result.type())));
}

Expr SecureSum(std::string_view op, std::string_view uri, const Expr& values, const Expr& bound) {
  const Expr value = ZippedAt(op, values, Placement::kClients);
  MUSTER_RETURN_IF_ERROR(value.status());
  MUSTER_RETURN_IF_ERROR(bound.status());
  const Type& member = value.type().member();
  MUSTER_RETURN_IF_ERROR(internal::CheckLeaves(op, member, internal::kIntegerDType));
  MUSTER_RETURN_IF_ERROR(internal::CheckReducible(op, "federated_sum", member));
  // Every leaf gets a scalar bound of its own dtype.
  const std::vector<Type> leaves = member.Leaves();
  std::vector<Expr> bounds = internal::LeavesOf(bound);
  if (!bound.type().is_tuple()) bounds.assign(leaves.size(), bound);
  if (bounds.size() != leaves.size()) {
    return internal::CannotCombine(op, value, bound, "the structures differ");
  }
  for (size_t i = 0; i < leaves.size(); ++i) {
    bounds[i] = internal::Conform(op, "the bound", bounds[i], Type::Tensor(leaves[i].dtype()));
  }
  const Expr shaped = internal::FromLeaves(member, bounds);
  if (shaped.ok() && bound.type().is_tuple()) {
    MUSTER_RETURN_IF_ERROR(internal::Conform(op, "the bound", bound, shaped.type()).status());
  }
  return EmitIntrinsic(uri, MakeTuple({value, shaped}), Type::AtServer(member));
}

}  // namespace

Expr FederatedValue(const Expr& value, Placement placement) {
  if (!IsUnplacedData(value.type())) {
    return InvalidArgument("FederatedValue: expected an unplaced value, not ", value.type());
  }
  return EmitIntrinsic(UriAt("federated_value", placement), value,
                       Type::Federated(value.type(), placement, /*all_equal=*/true));
}

Expr FederatedEval(const Body& function, Placement placement) {
  constexpr std::string_view kOp = "FederatedEval";
  MUSTER_ASSIGN_OR_RETURN(const TracedBody traced,
                          Local(kOp, TraceBody(kOp, std::nullopt, function)));
  return EmitIntrinsic(UriAt("federated_eval", placement), FunctionExpr(traced),
                       Placed(traced.result.type(), placement));
}

Expr FederatedBroadcast(const Expr& value) {
  const Expr zipped = ZippedAt("FederatedBroadcast", value, Placement::kServer);
  if (!zipped.ok()) return zipped;
  return EmitIntrinsic(
      "federated_broadcast", zipped,
      Type::Federated(zipped.type().member(), Placement::kClients, /*all_equal=*/true));
}

Expr FederatedZip(const Expr& values) { return Zipped("FederatedZip", values); }

Expr FederatedMap(const Expr& value, const Body& function) {
  constexpr std::string_view kOp = "FederatedMap";
  Expr data = Zipped(kOp, value);
  if (!data.ok()) return data;
  const Placement placement = data.type().placement();
  MUSTER_ASSIGN_OR_RETURN(TracedBody traced,
                          Local(kOp, TraceBody(kOp, data.type().member(), function)));
  if (!traced.captures.empty()) {
    // TFF's own worker forgets what a closure holds, so that travels with the data.
    const Expr captures = internal::TupleOfWires(std::exchange(traced.captures, {}));
    traced.parameter = MakeTuple({*traced.parameter, captures});
    data = MakeTuple({data, FederatedValue(captures, placement)});
  }
  return EmitIntrinsic(placement == Placement::kServer ? "federated_apply" : "federated_map",
                       MakeTuple({FunctionExpr(traced), ZippedAt(kOp, data, placement)}),
                       Placed(traced.result.type(), placement));
}

Expr internal::MapById(const Expr& members, const Expr& ids, const Body& function) {
  MUSTER_RETURN_IF_ERROR(members.status());
  MUSTER_ASSIGN_OR_RETURN(const TracedBody traced,
                          TraceBody("MapById", members.type().member(), function));
  return EmitIntrinsic("muster_map_by_id", MakeTuple({FunctionExpr(traced), members, ids}),
                       Type::AtClients(traced.result.type()));
}

Expr FederatedSum(const Expr& value) { return Reduced("FederatedSum", "federated_sum", value); }
Expr FederatedMean(const Expr& value) { return Reduced("FederatedMean", "federated_mean", value); }
Expr FederatedMin(const Expr& value) { return Reduced("FederatedMin", "federated_min", value); }
Expr FederatedMax(const Expr& value) { return Reduced("FederatedMax", "federated_max", value); }

Expr FederatedWeightedMean(const Expr& value, const Expr& weight) {
  constexpr std::string_view kOp = "FederatedWeightedMean";
  constexpr std::string_view kUri = "federated_weighted_mean";
  const Expr both = MakeTuple(
      {ZippedAt(kOp, value, Placement::kClients), ZippedAt(kOp, weight, Placement::kClients)});
  if (!both.ok()) return both;
  MUSTER_RETURN_IF_ERROR(internal::CheckReducible(kOp, kUri, MembersOf(both.type())));
  return EmitIntrinsic(kUri, both, Type::AtServer(both[0].type().member()));
}

Expr FederatedAggregate(const Expr& value, const Expr& zero, const Body& accumulate,
                        const Body& merge, const Body& report) {
  constexpr std::string_view kOp = "FederatedAggregate";
  const Expr members = ZippedAt(kOp, value, Placement::kClients);
  MUSTER_RETURN_IF_ERROR(members.status());
  MUSTER_RETURN_IF_ERROR(zero.status());
  if (!IsUnplacedData(zero.type())) {
    return InvalidArgument(kOp, ": the zero must be unplaced, not ", zero.type());
  }
  MUSTER_ASSIGN_OR_RETURN(
      const TracedBody fold,
      Local(kOp, internal::TraceStep(kOp, zero.type(), members.type().member(), accumulate)));
  const Type& state = fold.result.type();
  MUSTER_ASSIGN_OR_RETURN(
      const TracedBody join,
      Local(kOp, TraceBody(kOp, Type::Tuple({state, state}), merge, "the result of merge", state)));
  MUSTER_ASSIGN_OR_RETURN(const TracedBody finish, Local(kOp, TraceBody(kOp, state, report)));
  return EmitIntrinsic("federated_aggregate",
                       MakeTuple({members, internal::Retype(zero, state), FunctionExpr(fold),
                                  FunctionExpr(join), FunctionExpr(finish)}),
                       Type::AtServer(finish.result.type()));
}

Expr FederatedSelect(const Expr& keys, const Expr& max_key, const Expr& source,
                     const Body& select) {
  return Select("FederatedSelect", "federated_select", keys, max_key, source, select);
}
Expr FederatedSecureSelect(const Expr& keys, const Expr& max_key, const Expr& source,
                           const Body& select) {
  return Select("FederatedSecureSelect", "federated_secure_select", keys, max_key, source, select);
}
Expr FederatedSecureSum(const Expr& value, const Expr& max_input) {
  return SecureSum("FederatedSecureSum", "federated_secure_sum", value, max_input);
}
Expr FederatedSecureSumBitwidth(const Expr& value, const Expr& bitwidth) {
  return SecureSum("FederatedSecureSumBitwidth", "federated_secure_sum_bitwidth", value, bitwidth);
}
Expr FederatedSecureModularSum(const Expr& value, const Expr& modulus) {
  return SecureSum("FederatedSecureModularSum", "federated_secure_modular_sum", value, modulus);
}

}  // namespace muster
