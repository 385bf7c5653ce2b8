#include "muster/executors/passes/federated_intrinsics.h"

#include <algorithm>
#include <map>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/lru_cache.h"
#include "muster/builder/support/reductions.h"
#include "muster/executors/eager/builtins.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/missing_layers.h"
#include "muster/executors/passes/parent_requests.h"
#include "muster/executors/passes/query_codec.h"
#include "muster/executors/support/merge_analysis.h"
#include "muster/executors/support/passes/pass_codec.h"
#include "muster/executors/support/secure_sums.h"

namespace muster::internal {
namespace {

using Kind = Placed::Kind;
using Result = absl::StatusOr<PlacedPointer>;

PlacedPointer Constant(Value value) { return MakeUnplaced(Cell::Finished(std::move(value))); }

// Building a reduction's graphs costs far more than a small aggregate does.
absl::StatusOr<Reduction> CachedReduction(std::string_view uri, const Type& member) {
  constexpr size_t kRemembered = 256;
  static auto* const cache = new LruCache<Digest, Reduction>(kRemembered);
  const Digest key = Digester().AddText(uri).AddDigest(member.digest()).Finish();
  if (std::optional<Reduction> known = cache->Find(key)) return *std::move(known);
  MUSTER_ASSIGN_OR_RETURN(Reduction made, MakeReduction(uri, member));
  return cache->Insert(key, std::move(made));
}

bool HasPlacedPart(const Type& type) {
  return type.is_federated() ||
         std::ranges::any_of(type.elements(), [](const Type& part) { return HasPlacedPart(part); });
}

bool HasPlacedPart(const Placed& value) {
  if (value.kind == Kind::kServer || value.kind == Kind::kClients) return true;
  return !value.cell &&
         std::ranges::any_of(value.elements, [](const auto& part) { return HasPlacedPart(*part); });
}

class IntrinsicCall {
 public:
  IntrinsicCall(const FederatedCall& call, std::string_view uri) : call_(call), uri_(uri) {}

  using Handler = Result (IntrinsicCall::*)();

  // Null for what is no federated intrinsic.
  static Handler FindHandler(std::string_view uri) {
    static const auto* const handlers = new std::map<std::string_view, Handler>{
        {"federated_aggregate", &IntrinsicCall::Aggregate},
        {"federated_apply", &IntrinsicCall::Map},
        {"federated_broadcast", &IntrinsicCall::Broadcast},
        {"federated_eval_at_clients", &IntrinsicCall::EvalAtClients},
        {"federated_eval_at_server", &IntrinsicCall::EvalAtServer},
        {"federated_map", &IntrinsicCall::Map},
        {"federated_map_all_equal", &IntrinsicCall::Map},
        {"federated_max", &IntrinsicCall::Reduce},
        {"federated_mean", &IntrinsicCall::Reduce},
        {"federated_min", &IntrinsicCall::Reduce},
        {"federated_secure_modular_sum", &IntrinsicCall::SecureSum},
        {"federated_secure_select", &IntrinsicCall::Select},
        {"federated_secure_sum", &IntrinsicCall::SecureSum},
        {"federated_secure_sum_bitwidth", &IntrinsicCall::SecureSum},
        {"federated_select", &IntrinsicCall::Select},
        {"federated_sum", &IntrinsicCall::Reduce},
        {"federated_value_at_clients", &IntrinsicCall::ValueAtClients},
        {"federated_value_at_server", &IntrinsicCall::ValueAtServer},
        {"federated_weighted_mean", &IntrinsicCall::Reduce},
        {"federated_zip_at_clients", &IntrinsicCall::Zip},
        {"federated_zip_at_server", &IntrinsicCall::Zip},
        {"muster_map_by_id", &IntrinsicCall::MapById},
        {kBindUri, &IntrinsicCall::BindCaptures},
        {kCountClientsUri, &IntrinsicCall::CountClients},
        {kQueryUri, &IntrinsicCall::ServeParent},
        {kPassUri, &IntrinsicCall::ServeParent}};
    const auto handler = handlers->find(uri);
    return handler != handlers->end() ? handler->second : nullptr;
  }

  Result Describe() {
    const Handler handler = FindHandler(uri_);
    if (handler == nullptr) return CallUnplaced();
    if (!call_.argument && uri_ != kCountClientsUri) {
      return InvalidArgument(uri_, " takes an argument, but got none");
    }
    return (this->*handler)();
  }

 private:
  // The server's child can evaluate a lambda too, but not one that uses placements.
  bool NeedsLambdaExecutor() const {
    const Value* const function = call_.function->known();
    if (function == nullptr || !function->is_computation() || !uri_.empty() ||
        function->computation().As<Computation::Leaf>() != nullptr) {
      return false;
    }
    const std::optional<Type>& type = function->computation().type();
    return (call_.argument && HasPlacedPart(*call_.argument)) ||
           (type && type->is_function() && HasPlacedPart(type->result()));
  }

  Result CallUnplaced() {
    MUSTER_ASSIGN_OR_RETURN(const PlacedPointer function, ExpectUnplaced(call_.function, "a call"));
    if (NeedsLambdaExecutor()) return LacksLambdaExecutor("federating or composing");
    PlacedPointer argument;
    if (call_.argument) {
      const std::string what = uri_.empty()
                                   ? "a local function"
                                   : Concat("the intrinsic ", Quote(uri_), " is not federated: it");
      MUSTER_ASSIGN_OR_RETURN(argument, ExpectUnplaced(call_.argument, what));
    }
    return CallAtServer(function, argument, call_.key);
  }

  PlacedPointer CallAtServer(const PlacedPointer& function, const PlacedPointer& argument,
                             const RandomKey& key) const {
    return MakeUnplaced(
        CallCell(call_.at_server, function->cell, argument ? argument->cell : nullptr, key),
        JoinDemands({function->demand, argument ? argument->demand : nullptr}));
  }

  static PlacedPointer AtServer(const PlacedPointer& value) {
    return MakeAtServer(value->cell, value->demand);
  }

  // Checks the argument, a tuple, against the kinds of its elements.
  absl::StatusOr<std::vector<PlacedPointer>> Arguments(std::initializer_list<Kind> kinds) const {
    MUSTER_ASSIGN_OR_RETURN(const PlacedPointer tuple,
                            ExpectKind(call_.argument, Kind::kTuple, uri_));
    if (tuple->elements.size() != kinds.size()) {
      return InvalidArgument(uri_, " takes a tuple of ", kinds.size(), ", but got one of ",
                             tuple->elements.size());
    }
    std::vector<PlacedPointer> checked;
    for (const Kind kind : kinds) {
      const PlacedPointer& element = tuple->elements[checked.size()];
      const std::string what = Concat("element ", checked.size(), " of ", uri_);
      MUSTER_ASSIGN_OR_RETURN(checked.emplace_back(), kind == Kind::kUnplaced
                                                          ? ExpectUnplaced(element, what)
                                                          : ExpectKind(element, kind, what));
    }
    return checked;
  }

  Result ValueAtServer() {
    MUSTER_ASSIGN_OR_RETURN(const PlacedPointer value, ExpectUnplaced(call_.argument, uri_));
    return AtServer(value);
  }

  Result ValueAtClients() {
    MUSTER_ASSIGN_OR_RETURN(const PlacedPointer value, ExpectUnplaced(call_.argument, uri_));
    return MakeAtClients(ClientStep::Kind::kSame, {}, {value});
  }

  Result Broadcast() {
    MUSTER_ASSIGN_OR_RETURN(const PlacedPointer value,
                            ExpectKind(call_.argument, Kind::kServer, uri_));
    return MakeAtClients(ClientStep::Kind::kSame, {}, {value});
  }

  Result EvalAtServer() {
    MUSTER_ASSIGN_OR_RETURN(const PlacedPointer function, ExpectUnplaced(call_.argument, uri_));
    return AtServer(CallAtServer(function, nullptr, call_.key));
  }

  Result EvalAtClients() {
    MUSTER_ASSIGN_OR_RETURN(const PlacedPointer function, ExpectUnplaced(call_.argument, uri_));
    return MakeAtClients(ClientStep::Kind::kEval, {}, {function}, call_.key);
  }

  // All three mapping intrinsics follow the placement of their data, as in TFF.
  Result Map() {
    const std::vector<PlacedPointer>& elements = call_.argument->elements;
    const bool at_server = elements.size() == 2 && elements[1]->kind == Kind::kServer;
    MUSTER_ASSIGN_OR_RETURN(
        const auto parts, Arguments({Kind::kUnplaced, at_server ? Kind::kServer : Kind::kClients}));
    return at_server ? AtServer(CallAtServer(parts[0], parts[1], call_.key))
                     : MakeAtClients(ClientStep::Kind::kMap, {parts[1]}, {parts[0]}, call_.key);
  }

  // (<(T -> U),{T}@CLIENTS,{int64}@CLIENTS> -> {U}@CLIENTS): a map in which each client's random
  // key follows from the id that it is given, and not from its position in the cohort.
  Result MapById() {
    MUSTER_ASSIGN_OR_RETURN(const auto parts,
                            Arguments({Kind::kUnplaced, Kind::kClients, Kind::kClients}));
    return MakeAtClients(ClientStep::Kind::kMap, {parts[1], parts[2]}, {parts[0]}, call_.key);
  }

  Result Zip() {
    return ZipAt(uri_ == "federated_zip_at_server" ? Kind::kServer : Kind::kClients,
                 call_.argument);
  }

  Result ZipAt(Kind kind, const PlacedPointer& value) const {
    if (value->kind != Kind::kTuple) return ExpectKind(value, kind, uri_);
    std::vector<PlacedPointer> elements;
    for (const PlacedPointer& element : value->elements) {
      MUSTER_ASSIGN_OR_RETURN(PlacedPointer zipped, ZipAt(kind, element));
      elements.push_back(kind == Kind::kServer ? MakeUnplaced(zipped->cell, zipped->demand)
                                               : zipped);
    }
    if (kind == Kind::kServer) {
      MUSTER_ASSIGN_OR_RETURN(const PlacedPointer tuple,
                              ExpectUnplaced(MakeTuple(std::move(elements), value->names), uri_));
      return AtServer(tuple);
    }
    const PlacedPointer zipped = MakeAtClients(ClientStep::Kind::kZip, elements, {});
    zipped->recipe->names = value->names;
    return zipped;
  }

  void WarnUnlessSecret() const {
    if (!call_.planner.context().runner->gives_secrecy()) WarnOfNoSecrecy();
  }

  Result Select() {
    MUSTER_ASSIGN_OR_RETURN(const auto parts, Arguments({Kind::kClients, Kind::kServer,
                                                         Kind::kServer, Kind::kUnplaced}));
    std::vector<PlacedPointer> operands = {parts[2], parts[3]};
    if (uri_ == "federated_secure_select") {
      WarnUnlessSecret();
      operands.push_back(parts[1]);
    }
    return MakeAtClients(ClientStep::Kind::kSelect, {parts[0]}, operands, call_.key);
  }

  Result Aggregate() {
    constexpr Kind kLocal = Kind::kUnplaced;
    MUSTER_ASSIGN_OR_RETURN(const auto parts,
                            Arguments({Kind::kClients, kLocal, kLocal, kLocal, kLocal}));
    std::vector<PlacedPointer> operands = {parts[1], parts[2], parts[3]};
    MUSTER_ASSIGN_OR_RETURN(const PlacedPointer fold,
                            ExpectUnplaced(MakeTuple(operands, {}), uri_));
    operands.push_back(CallAtServer(Constant(IntrinsicValue(kIsMergeSoundUri)), fold, call_.key));
    return Fold(Sink::Kind::kOrdered, parts[0], operands, parts[4]);
  }

  PlacedPointer Fold(Sink::Kind kind, const PlacedPointer& members,
                     const std::vector<PlacedPointer>& operands,
                     const PlacedPointer& report) const {
    PendingSink sink{.kind = kind, .recipe = members->recipe, .key = call_.key.Derive(0)};
    std::vector<DemandPointer> demands = {members->demand};
    for (const PlacedPointer& operand : operands) {
      sink.operands.push_back(operand->cell);
      demands.push_back(operand->demand);
    }
    const CellPointer state = sink.result;
    const DemandPointer demand =
        call_.planner.AddSink(std::move(sink), JoinDemands(std::move(demands)));
    return AtServer(CallAtServer(report, MakeUnplaced(state, demand), call_.key.Derive(1)));
  }

  // From the intrinsic's own type: that of the members in its argument, or in one element of it.
  absl::StatusOr<Type> MemberType(std::optional<size_t> element) const {
    const std::optional<Type>& type = call_.function->known()->computation().type();
    const Type* placed = type && type->is_function() ? type->parameter() : nullptr;
    if (placed != nullptr && element) {
      placed = placed->is_tuple() && *element < placed->elements().size()
                   ? &placed->elements()[*element]
                   : nullptr;
    }
    if (placed != nullptr && placed->is_federated()) return placed->member();
    return InvalidArgument(uri_, " needs its function type, to know the type of its zero");
  }

  Result Reduce() {
    PlacedPointer members;
    Type type;
    if (uri_ == "federated_weighted_mean") {
      MUSTER_ASSIGN_OR_RETURN(const auto parts, Arguments({Kind::kClients, Kind::kClients}));
      MUSTER_ASSIGN_OR_RETURN(const Type value, MemberType(0));
      MUSTER_ASSIGN_OR_RETURN(const Type weight, MemberType(1));
      members = MakeAtClients(ClientStep::Kind::kZip, parts, {});
      type = Type::Tuple({value, weight});
    } else {
      MUSTER_ASSIGN_OR_RETURN(members, ExpectKind(call_.argument, Kind::kClients, uri_));
      MUSTER_ASSIGN_OR_RETURN(type, MemberType(std::nullopt));
    }
    MUSTER_ASSIGN_OR_RETURN(const Reduction parts, CachedReduction(uri_, type));
    const PlacedPointer zero = CallAtServer(Constant(parts.zero), nullptr, call_.key);
    return Fold(Sink::Kind::kTree, members,
                {zero, Constant(parts.accumulate), Constant(parts.merge)}, Constant(parts.report));
  }

  Result SecureSum() {
    WarnUnlessSecret();
    MUSTER_ASSIGN_OR_RETURN(const auto arguments, Arguments({Kind::kClients, Kind::kUnplaced}));
    MUSTER_ASSIGN_OR_RETURN(const Type type, MemberType(0));
    const SecureSumParts parts = MakeSecureSum(uri_, type);
    const PlacedPointer zero = CallAtServer(Constant(parts.start), arguments[1], call_.key);
    return Fold(Sink::Kind::kTree, arguments[0],
                {zero, Constant(parts.accumulate), Constant(parts.merge)}, Constant(parts.report));
  }

  static PlacedPointer WithoutMembers(const PlacedPointer& value) {
    if (value->kind == Kind::kServer) return Constant(Value::AtServer(Value()));
    if (value->kind == Kind::kClients) return Constant(Value::AtAllClients(Value()));
    if (value->kind != Kind::kTuple || value->cell) return value;
    std::vector<PlacedPointer> elements;
    for (const PlacedPointer& element : value->elements)
      elements.push_back(WithoutMembers(element));
    return MakeTuple(std::move(elements), value->names);
  }

  Result BindCaptures() {
    MUSTER_ASSIGN_OR_RETURN(const PlacedPointer captures,
                            ExpectUnplaced(WithoutMembers(call_.argument), uri_));
    return CallAtServer(call_.function, captures, call_.key);
  }

  // Takes the wrapping off each part of a request from a composing executor. It holds many clients'
  // members, so the limit on a tuple's elements is not for it.
  Result Unwrap(const PlacedPointer& value) const {
    if (value->kind == Kind::kTuple) {
      std::vector<CellPointer> cells;
      std::vector<DemandPointer> demands;
      for (const PlacedPointer& element : value->elements) {
        MUSTER_ASSIGN_OR_RETURN(const PlacedPointer part, Unwrap(element));
        cells.push_back(part->cell);
        demands.push_back(part->demand);
      }
      const auto join = [](std::vector<Value> parts, const CancelToken&) {
        return Pending<Value>(Value::Tuple(std::move(parts)));
      };
      return MakeUnplaced(Cell::Derived(std::move(cells), join), JoinDemands(std::move(demands)));
    }
    MUSTER_RETURN_IF_ERROR(ExpectKind(value, Kind::kClients, uri_).status());
    CellPointer member = call_.planner.SameMember(*value->recipe);
    if (!member) return InvalidArgument(uri_, " takes values that are the same at all clients");
    return MakeUnplaced(std::move(member), value->demand);
  }

  Result CountClients() { return MakeUnplaced(call_.planner.context().clients->ForParent()); }

  Result ServeParent() {
    MUSTER_ASSIGN_OR_RETURN(const PlacedPointer request, Unwrap(call_.argument));
    const Cell::Work work = [runner = call_.planner.context().runner, uri = std::string(uri_)](
                                const std::vector<Value>& inputs, const CancelToken& cancel) {
      return AnswerParent(*runner, uri, inputs[0], cancel);
    };
    return MakeUnplaced(Cell::Derived({request->cell}, work), request->demand);
  }

  const FederatedCall& call_;
  const std::string_view uri_;
};

}  // namespace

bool IsFederatedIntrinsic(std::string_view uri) {
  return IntrinsicCall::FindHandler(uri) != nullptr;
}

absl::StatusOr<PlacedPointer> DescribeCall(const FederatedCall& call) {
  const Value* const function = call.function->known();
  return IntrinsicCall(call, function != nullptr ? IntrinsicUri(*function) : "").Describe();
}

}  // namespace muster::internal
