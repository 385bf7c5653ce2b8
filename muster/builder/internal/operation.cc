#include "muster/builder/internal/operation.h"

#include <algorithm>
#include <atomic>
#include <set>

#include "muster/base/support/ownership.h"
#include "muster/builder/internal/operands.h"
#include "muster/types/device_name.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

thread_local OpenBody* innermost_body = nullptr;

uint64_t NextNumber() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

void AppendLeaves(const Expr& x, std::vector<Expr>& leaves) {
  if (!x.ok() || !x.type().is_tuple()) return leaves.push_back(x);
  for (const Expr& element : x.elements()) AppendLeaves(element, leaves);
}

Expr TakeLeaves(const Type& type, std::span<const Expr>& leaves) {
  if (!type.is_tuple()) return std::exchange(leaves, leaves.subspan(1)).front();
  std::vector<Expr> elements;
  for (const Type& element : type.elements()) elements.push_back(TakeLeaves(element, leaves));
  return MakeTuple(std::move(elements), type.names());
}

// An op runs where the state that it uses lives.
const std::string& DeviceFor(const OperationSpec& spec) {
  for (const Wire& input : spec.inputs) {
    if (GraphDType(input.type) == DType::kResource) return input.source->device;
  }
  return ScopedDevice();
}

}  // namespace

std::string& ScopedDevice() {
  thread_local std::string device;
  return device;
}

Operation::Operation(OperationSpec spec, uint64_t body)
    : OperationSpec(std::move(spec)), order(NextNumber()), body(body) {}

Operation::~Operation() {
  for (Wire& input : inputs) ReleaseIteratively(std::move(input.source));
  for (Wire& constant : constants) ReleaseIteratively(std::move(constant.source));
  ReleaseIteratively(std::move(control));
}

std::vector<Wire> Operation::operands() const { return Joined(inputs, constants); }

OpenBody::OpenBody() : id(NextNumber()), outer_(std::exchange(innermost_body, this)) {}
OpenBody::~OpenBody() { innermost_body = outer_; }
OpenBody* OpenBody::Innermost() { return innermost_body; }

std::string OpenBody::UniqueName(std::string_view stem) {
  OpenBody* body = innermost_body;
  while (body != nullptr && body->outer_ != nullptr) body = body->outer_;
  return Concat(stem, body != nullptr ? body->num_names_++ : 0);
}

absl::Status OpenBody::CheckVisible(std::span<const Wire> wires) {
  for (const Wire& wire : wires) {
    if (wire.source->body == Operation::kAnyBody) continue;
    const OpenBody* body = innermost_body;
    while (body != nullptr && body->id != wire.source->body) body = body->outer_;
    if (body == nullptr) {
      return InvalidArgument("an expression of type ", wire.type,
                             " is used outside the body that made it");
    }
  }
  return absl::OkStatus();
}

Expr AddOperation(OperationSpec spec) {
  MUSTER_RETURN_IF_ERROR(OpenBody::CheckVisible(spec.inputs));
  MUSTER_RETURN_IF_ERROR(DeviceName::Parse(ScopedDevice()).status());
  spec.device = DeviceFor(spec);
  const bool constant = !spec.op.empty() && spec.purity == Purity::kPure &&
                        std::ranges::all_of(spec.inputs, [](const Wire& input) {
                          return input.source->body == Operation::kAnyBody;
                        });
  OpenBody* const body = OpenBody::Innermost();
  if (!constant && body == nullptr) {
    return InvalidArgument(spec.op.empty() ? "a call" : spec.op, " can be used only inside Build");
  }
  const auto operation =
      std::make_shared<const Operation>(std::move(spec), constant ? Operation::kAnyBody : body->id);
  if (operation->purity == Purity::kEffect) body->effects.push_back(operation);

  std::vector<Expr> outputs;
  for (const Type& type : operation->result.Leaves()) {
    outputs.push_back(FromWire({operation, static_cast<int>(outputs.size()), type}));
  }
  return FromLeaves(operation->result, outputs);
}

Expr Emit(std::string_view op, const std::vector<Expr>& inputs, Attrs attrs, Type result,
          Purity purity) {
  const Expr all = MakeTuple(inputs);
  if (!all.ok()) return all;
  return AddOperation({.op = std::string(op),
                       .attrs = std::move(attrs),
                       .inputs = WiresOf(all),
                       .result = std::move(result),
                       .purity = purity});
}

Expr EmitSharedHandle(std::string_view op, std::string_view name, Attrs attrs) {
  if (name.empty() || name.starts_with('_')) {
    return InvalidArgument("a shared name may not be empty or start with '_', as ", Quote(name),
                           " does");
  }
  attrs["container"] = "";
  attrs["shared_name"] = std::string(name);
  // In a body it is tied to that body, so that a loop that uses it is placed beside it.
  return Emit(op, {}, std::move(attrs), Type::Tensor(DType::kResource),
              OpenBody::Innermost() == nullptr ? Purity::kPure : Purity::kRandom);
}

Expr FromWire(Wire wire) { return ExprState{.type = wire.type, .wire = wire}.ToExpr(); }

Expr MakeTuple(std::vector<Expr> elements, Names names) {
  std::vector<Type> types;
  for (const Expr& element : elements) {
    if (!element.ok()) return element;
    types.push_back(element.type());
  }
  Type type = Type::Tuple(std::move(types), std::move(names));
  return ExprState{.type = std::move(type), .elements = std::move(elements)}.ToExpr();
}

std::vector<Expr> LeavesOf(const Expr& x) {
  std::vector<Expr> leaves;
  AppendLeaves(x, leaves);
  return leaves;
}

std::vector<Wire> WiresOf(const Expr& x) {
  std::vector<Wire> wires;
  for (const Expr& leaf : LeavesOf(x)) wires.push_back(ExprState::Of(leaf).wire);
  return wires;
}

std::vector<Wire> Joined(std::vector<Wire> first, std::span<const Wire> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Expr FromLeaves(const Type& type, std::span<const Expr> leaves) { return TakeLeaves(type, leaves); }

Expr Retype(const Expr& x, const Type& type) {
  if (!x.ok()) return x;
  const std::vector<Type> types = type.Leaves();
  std::vector<Expr> leaves;
  for (const Wire& wire : WiresOf(x)) {
    leaves.push_back(FromWire({wire.source, wire.index, types[leaves.size()]}));
  }
  return FromLeaves(type, leaves);
}

Expr Conform(std::string_view op, std::string_view role, const Expr& x, const Type& type) {
  if (!x.ok()) return x;
  std::vector<Expr> leaves = LeavesOf(x);
  const std::vector<Type> types = type.Leaves();
  for (size_t i = 0; i < std::min(leaves.size(), types.size()); ++i) {
    if (types[i].is_tensor()) leaves[i] = Adopt(op, leaves[i], types[i].dtype());
  }
  const Expr adopted = FromLeaves(x.type(), leaves);
  if (adopted.ok() && !type.IsAssignableFrom(adopted.type())) {
    return InvalidArgument(op, ": ", role, " must be ", type, ", not ", x.type());
  }
  for (size_t i = 0; adopted.ok() && i < types.size(); ++i) {
    if (types[i].is_sequence() && !SameNames(types[i].element(), leaves[i].type().element())) {
      return InvalidArgument(op, ": ", role, " must be ", type, ", with those names, not ",
                             x.type());
    }
  }
  return Retype(adopted, type);
}

const Tensor* ConstantValue(const Expr& x) {
  const Operation* const source = ExprState::Of(x).wire.source.get();
  if (source == nullptr || source->op != "Const" || source->raw) return nullptr;
  return FindAttr<Tensor>(*source, "value");
}

DType GraphDType(const Type& leaf) { return leaf.is_tensor() ? leaf.dtype() : DType::kVariant; }

Ancestry FindAncestry(std::span<const Wire> results, std::span<const OperationPtr> effects,
                      const std::function<bool(const Wire&)>& is_boundary, Follow follow) {
  Ancestry found;
  std::set<const Operation*> seen;
  std::set<Wire::Key> seen_boundary;
  const auto add = [&](const OperationPtr& operation) {
    if (seen.insert(operation.get()).second) found.operations.push_back(operation);
  };
  const auto visit = [&](const Wire& wire) {
    if (!is_boundary(wire)) return add(wire.source);
    if (seen_boundary.insert(wire.key()).second) found.boundary.push_back(wire);
  };
  std::ranges::for_each(results, visit);
  std::ranges::for_each(effects, add);
  // The list grows as it is read.
  for (size_t next = 0; next < found.operations.size(); ++next) {
    const Operation& operation = *found.operations[next];
    std::ranges::for_each(operation.inputs, visit);
    if (follow == Follow::kOperands) std::ranges::for_each(operation.constants, visit);
  }
  std::ranges::sort(found.operations, {}, [](const OperationPtr& step) { return step->order; });
  return found;
}

}  // namespace muster::internal
