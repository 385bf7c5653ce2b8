#include "muster/builder/internal/computation_writer.h"

#include <algorithm>
#include <map>
#include <set>

#include "muster/builder/internal/graph_writer.h"

namespace muster::internal {
namespace {

// Selects each leaf of a typed computation.
void Disassemble(const Computation& whole, std::vector<Computation>& leaves) {
  const Type& type = *whole.type();
  if (!type.is_tuple()) return leaves.push_back(whole);
  for (size_t i = 0; i < type.elements().size(); ++i) {
    Disassemble(Computation(Computation::Selection{whole, i}, type.elements()[i]), leaves);
  }
}

// The tuple of this type that the elements were selected from, in order; or null.
const Computation* CommonSource(std::span<const Computation> elements, const Type& type) {
  const Computation* source = nullptr;
  for (size_t i = 0; i < elements.size(); ++i) {
    const auto* const selection = elements[i].As<Computation::Selection>();
    if (selection == nullptr || selection->index != i) return nullptr;
    if (source != nullptr && selection->source != *source) return nullptr;
    source = &selection->source;
  }
  return source != nullptr && source->type() == type ? source : nullptr;
}

// The inverse of Disassemble. It takes what it needs from the front of `leaves`.
Computation Assemble(const Type& type, std::span<const Computation>& leaves) {
  if (!type.is_tuple()) return std::exchange(leaves, leaves.subspan(1)).front();
  std::vector<Computation> elements;
  for (const Type& element : type.elements()) elements.push_back(Assemble(element, leaves));
  if (const Computation* const source = CommonSource(elements, type)) return *source;
  return Computation(Computation::Tuple{std::move(elements), type.names()}, type);
}

Computation CallOf(const Computation& function, std::optional<Computation> argument) {
  return Computation(Computation::Call{function, std::move(argument)}, function.type()->result());
}

// Executors call a graph only when something needs its result.
absl::Status CheckEffectsAreNeeded(std::span<const Wire> results,
                                   std::span<const OperationPtr> effects) {
  if (!results.empty() || effects.empty()) return absl::OkStatus();
  return InvalidArgument(effects.back()->op, " would never run: its graph gives no result");
}

// Writes a body as a block, with a local for each call and for each run of graph ops between calls.
class BlockWriter {
 public:
  explicit BlockWriter(const TracedBody& body) : body_(body) {
    const auto add_uses = [&](const Operation* reader, const std::vector<Wire>& wires) {
      for (const Wire& wire : wires)
        uses_.emplace(wire.source.get(), Use{uses_.size(), reader, wire});
    };
    for (const OperationPtr& step : body.steps) add_uses(step.get(), step->inputs);
    add_uses(nullptr, WiresOf(body.result));
  }

  absl::StatusOr<Computation> WriteLambda(const std::optional<Expr>& parameter) {
    std::optional<Type> parameter_type;
    if (parameter) {
      parameter_type = parameter->type();
      Define(KeysOf(*parameter), Computation(Computation::Reference{"argument"}, parameter_type));
    }
    for (const OperationPtr& step : body_.steps) MUSTER_RETURN_IF_ERROR(Write(step));
    MUSTER_RETURN_IF_ERROR(WritePendingOps());
    MUSTER_ASSIGN_OR_RETURN(Computation result, Refer(body_.result));
    const Type& type = body_.result.type();
    if (!locals_.empty() &&
        result == Computation(Computation::Reference{locals_.back().name}, type)) {
      result = locals_.back().value;
      locals_.pop_back();
    }
    if (!locals_.empty()) result = Computation(Computation::Block{locals_, result}, type);
    return Computation(Computation::Lambda{parameter ? "argument" : "", result},
                       Type::Function(parameter_type, type));
  }

 private:
  struct Use {
    size_t order;
    const Operation* reader;  // Null for the body's result.
    Wire wire;
  };

  static std::vector<Wire::Key> KeysOf(const Expr& x) {
    std::vector<Wire::Key> keys;
    for (const Wire& wire : WiresOf(x)) keys.push_back(wire.key());
    return keys;
  }

  absl::Status Write(const OperationPtr& step) {
    if (step->body == Operation::kAnyBody) return absl::OkStatus();
    if (!step->form) {
      pending_.insert(step.get());
      if (step->purity == Purity::kEffect) pending_effects_.push_back(step);
      return absl::OkStatus();
    }
    if (std::ranges::any_of(step->inputs, [&](const Wire& input) { return IsPending(input); })) {
      MUSTER_RETURN_IF_ERROR(WritePendingOps());
    }
    MUSTER_ASSIGN_OR_RETURN(std::vector<Computation> inputs, Refer(step->inputs));
    if (step->result.is_function()) {
      // A closure holds whole names, and must not hold one that also has federated parts.
      for (Computation& capture : inputs) capture = AddLocal(capture);
    }
    std::vector<Wire::Key> outputs(step->result.Leaves().size(), {step.get(), 0});
    for (int i = 0; i < std::ssize(outputs); ++i) outputs[i].second = i;
    const Computation written = step->form(inputs);
    Define(outputs, written.As<Computation::Call>() != nullptr ? AddLocal(written) : written);
    return absl::OkStatus();
  }

  bool IsPending(const Wire& wire) const { return pending_.contains(wire.source.get()); }

  // The outputs of the pending ops that anything else reads, in the order in which they are read.
  std::vector<Wire> FindExports() const {
    std::map<size_t, const Wire*> read;
    for (const Operation* source : pending_) {
      for (auto [use, end] = uses_.equal_range(source); use != end; ++use) {
        if (!pending_.contains(use->second.reader)) read[use->second.order] = &use->second.wire;
      }
    }
    std::vector<Wire> exports;
    std::set<Wire::Key> seen;
    for (const auto& [order, wire] : read) {
      if (seen.insert(wire->key()).second) exports.push_back(*wire);
    }
    return exports;
  }

  absl::Status WritePendingOps() {
    if (pending_.empty()) return absl::OkStatus();
    const std::vector<OperationPtr> effects = std::exchange(pending_effects_, {});
    const std::vector<Wire> exports = FindExports();
    MUSTER_RETURN_IF_ERROR(CheckEffectsAreNeeded(exports, effects));
    const Ancestry ancestry = FindAncestry(
        exports, effects, [&](const Wire& wire) { return values_.contains(wire.key()); });
    pending_.clear();

    std::optional<Expr> imports;
    std::optional<Computation> argument;
    if (!ancestry.boundary.empty()) {
      imports = TupleOfWires(ancestry.boundary);
      MUSTER_ASSIGN_OR_RETURN(argument, Refer(*imports));
    }
    const Expr result = TupleOfWires(exports);
    MUSTER_ASSIGN_OR_RETURN(const Computation leaf, WriteLeaf(imports, result, effects));
    Define(KeysOf(result), AddLocal(CallOf(leaf, argument)));
    return absl::OkStatus();
  }

  Computation AddLocal(const Computation& value) {
    locals_.push_back({Concat("v", locals_.size()), value});
    return Computation(Computation::Reference{locals_.back().name}, value.type());
  }

  void Define(std::span<const Wire::Key> keys, const Computation& whole) {
    std::vector<Computation> leaves;
    Disassemble(whole, leaves);
    for (size_t i = 0; i < keys.size(); ++i) values_.insert_or_assign(keys[i], leaves[i]);
  }

  absl::StatusOr<Computation> Refer(const Wire& wire) const {
    if (const auto found = values_.find(wire.key()); found != values_.end()) return found->second;
    const Expr constant = FromWire(wire);
    if (const Tensor* const value = ConstantValue(constant)) {
      return Computation(Computation::Literal{*value},
                         Type::Tensor(value->dtype(), value->shape()));
    }
    MUSTER_ASSIGN_OR_RETURN(const Computation leaf, WriteLeaf(std::nullopt, constant, {}));
    return CallOf(leaf, std::nullopt);
  }

  absl::StatusOr<std::vector<Computation>> Refer(const std::vector<Wire>& wires) const {
    std::vector<Computation> leaves;
    for (const Wire& wire : wires) {
      MUSTER_ASSIGN_OR_RETURN(Computation leaf, Refer(wire));
      leaves.push_back(std::move(leaf));
    }
    return leaves;
  }

  absl::StatusOr<Computation> Refer(const Expr& x) const {
    MUSTER_ASSIGN_OR_RETURN(const std::vector<Computation> leaves, Refer(WiresOf(x)));
    std::span<const Computation> rest = leaves;
    return Assemble(x.type(), rest);
  }

  const TracedBody& body_;
  std::vector<Computation::Block::Local> locals_;
  std::map<Wire::Key, Computation> values_;
  std::multimap<const Operation*, Use> uses_;  // By the operation that is read.
  std::set<const Operation*> pending_;
  std::vector<OperationPtr> pending_effects_;
};

}  // namespace

absl::StatusOr<Computation> WriteComputation(const TracedBody& body) {
  std::optional<Expr> parameter = body.parameter;
  if (!body.captures.empty()) {
    parameter = MakeTuple({parameter.value_or(Expr()), TupleOfWires(body.captures)});
  }
  if (body.is_graph()) return WriteLeaf(parameter, body.result, body.effects);
  return BlockWriter(body).WriteLambda(parameter);
}

Expr FunctionExpr(const TracedBody& body) {
  MUSTER_RETURN_IF_ERROR(CheckEffectsAreNeeded(WiresOf(body.result), body.effects));
  MUSTER_ASSIGN_OR_RETURN(const Computation closed, WriteComputation(body));
  std::optional<Type> parameter;
  if (body.parameter) parameter = body.parameter->type();
  const Type type = Type::Function(parameter, body.result.type());
  const auto form = [closed, parameter, type](std::span<const Computation> captures) {
    if (captures.empty()) return closed;
    const Type& pair = *closed.type()->parameter();
    const Computation own = parameter ? Computation(Computation::Reference{"own"}, parameter)
                                      : Computation(Computation::Tuple{}, Type());
    const Computation both(Computation::Tuple{{own, Assemble(pair.elements()[1], captures)}}, pair);
    return Computation(Computation::Lambda{parameter ? "own" : "", CallOf(closed, both)}, type);
  };
  return AddOperation({.form = form,
                       .inputs = body.captures,
                       .constants = ConstantsOf({&body, 1}),
                       .result = type});
}

Expr EmitCall(const Computation& function, const std::optional<Expr>& argument) {
  if (argument && !argument->ok()) return *argument;
  const auto form = [function](std::span<const Computation> leaves) {
    const Type* const parameter = function.type()->parameter();
    if (parameter == nullptr) return CallOf(function, std::nullopt);
    return CallOf(function, Assemble(*parameter, leaves));
  };
  return AddOperation({.form = form,
                       .inputs = argument ? WiresOf(*argument) : std::vector<Wire>(),
                       .result = function.type()->result()});
}

Expr EmitIntrinsic(std::string_view uri, const Expr& argument, const Type& result) {
  return EmitCall(Computation(Computation::Intrinsic{std::string(uri)},
                              Type::Function(argument.type(), result)),
                  argument);
}

}  // namespace muster::internal
