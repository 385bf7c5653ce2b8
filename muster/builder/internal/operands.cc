#include "muster/builder/internal/operands.h"

#include <algorithm>

#include "muster/builder/support/element_attrs.h"
#include "muster/values/support/components.h"

namespace muster::internal {
namespace {

constexpr int64_t kUnknown = PartialShape::kUnknown;

std::string_view Remedy(const Type& type) {
  return type.is_federated() ? "; use FederatedMap to compute with its members" : "";
}

bool NamesAgree(const Type& a, const Type& b) {
  if (a.elements().size() != b.elements().size()) return false;
  for (size_t i = 0; i < a.elements().size(); ++i) {
    if (!a.names()[i].empty() && !b.names()[i].empty() && a.names()[i] != b.names()[i]) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool SameNames(const Type& a, const Type& b) {
  if (!a.is_tuple()) return true;
  for (size_t i = 0; i < a.elements().size(); ++i) {
    if (a.names()[i] != b.names()[i] || !SameNames(a.elements()[i], b.elements()[i])) return false;
  }
  return true;
}

absl::Status CheckTensor(std::string_view op, const Expr& x, const DTypeClass& dtypes) {
  MUSTER_RETURN_IF_ERROR(x.status());
  if (dtypes.contains(x.dtype())) return absl::OkStatus();
  return InvalidArgument(op, ": expected a tensor of ", dtypes.description, ", not ", x.type(),
                         Remedy(x.type()));
}

absl::Status CheckRanked(std::string_view op, const Expr& x, const DTypeClass& dtypes) {
  MUSTER_RETURN_IF_ERROR(CheckTensor(op, x, dtypes));
  if (x.shape().has_rank()) return absl::OkStatus();
  return InvalidArgument(op, ": the rank of ", x.type(), " must be known; see EnsureShape");
}

absl::Status CheckLeaves(std::string_view op, const Type& type, const DTypeClass& dtypes) {
  for (const Type& leaf : type.Leaves()) {
    if (!leaf.is_tensor() || !dtypes.contains(leaf.dtype())) {
      return InvalidArgument(op, ": expected tensors of ", dtypes.description, ", not ", type);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckKnownLeaves(std::string_view op, const Type& type, const DTypeClass& dtypes) {
  MUSTER_RETURN_IF_ERROR(CheckLeaves(op, type, dtypes));
  for (const Type& leaf : type.Leaves()) {
    if (!leaf.shape().fully_known()) {
      return InvalidArgument(op, ": the shapes in ", type, " must be fully known");
    }
  }
  return absl::OkStatus();
}

absl::Status CannotCombine(std::string_view op, const Expr& a, const Expr& b,
                           std::string_view reason) {
  return InvalidArgument(op, ": cannot combine ", a.type(), " and ", b.type(), ": ", reason);
}

absl::StatusOr<std::pair<Expr, Expr>> MatchOperands(std::string_view op, const Expr& a,
                                                    const Expr& b, const DTypeClass& dtypes) {
  MUSTER_RETURN_IF_ERROR(a.status());
  MUSTER_RETURN_IF_ERROR(b.status());
  // Of two plain numbers, a whole one follows a fractional one, and a narrow one a wide one.
  const bool a_leads =
      !ExprState::Of(a).number ||
      (ExprState::Of(b).number && b.dtype() != DType::kFloat32 && a.dtype() != DType::kInt32);
  const Expr left = a_leads ? a : Adopt(op, a, b.dtype());
  const Expr right = a_leads ? Adopt(op, b, a.dtype()) : b;
  MUSTER_RETURN_IF_ERROR(left.status());
  MUSTER_RETURN_IF_ERROR(right.status());
  for (const Expr& operand : {left, right}) {
    if (!dtypes.contains(operand.dtype())) {
      return CannotCombine(
          op, a, b, Concat("it takes tensors of ", dtypes.description, Remedy(operand.type())));
    }
  }
  if (left.dtype() != right.dtype()) return CannotCombine(op, a, b, "the dtypes differ; see Cast");
  return std::pair(left, right);
}

std::optional<int64_t> MergeSizes(int64_t a, int64_t b) {
  if (a != kUnknown && b != kUnknown && a != b) return std::nullopt;
  return std::max(a, b);
}

std::optional<PartialShape> BroadcastStatically(const PartialShape& a, const PartialShape& b) {
  if (!a.has_rank() || !b.has_rank()) return PartialShape::UnknownRank();
  const bool a_longer = a.sizes().size() >= b.sizes().size();
  Shape sizes = a_longer ? a.sizes() : b.sizes();
  const Shape& shorter = a_longer ? b.sizes() : a.sizes();
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    int64_t& size = sizes[sizes.rank() - shorter.rank() + axis];
    if (shorter[axis] == 1) continue;
    const std::optional<int64_t> merged =
        size == 1 ? shorter[axis] : MergeSizes(size, shorter[axis]);
    if (!merged) return std::nullopt;
    size = *merged;
  }
  return PartialShape(sizes);
}

absl::StatusOr<int> ResolveAxis(std::string_view op, const Expr& x, int axis, int rank) {
  if (axis < -rank || axis >= rank)
    return InvalidArgument(op, ": ", x.type(), " has no axis ", axis);
  return axis < 0 ? axis + rank : axis;
}

Expr Int32Vector(std::span<const int64_t> numbers) {
  std::vector<int32_t> narrow;
  for (const int64_t number : numbers) {
    if (!std::in_range<int32_t>(number))
      return InvalidArgument("the size ", number, " is too large");
    narrow.push_back(static_cast<int32_t>(number));
  }
  return Constant(Tensor::Vector<int32_t>(narrow));
}

std::optional<Type> GeneralizeTypes(const Type& a, const Type& b) {
  if (a.is_tensor() && b.is_tensor() && a.dtype() == b.dtype()) {
    return Type::Tensor(a.dtype(), a.shape().Generalize(b.shape()));
  }
  if (a.is_sequence() && b.is_sequence()) {
    const std::optional<Type> element = GeneralizeTypes(a.element(), b.element());
    if (!element || !SameNames(a.element(), b.element())) return std::nullopt;
    return Type::Sequence(*element);
  }
  if (!a.is_tuple() || !b.is_tuple()) return a == b ? std::optional(a) : std::nullopt;
  if (!NamesAgree(a, b)) return std::nullopt;
  std::vector<Type> elements;
  for (size_t i = 0; i < a.elements().size(); ++i) {
    const std::optional<Type> element = GeneralizeTypes(a.elements()[i], b.elements()[i]);
    if (!element) return std::nullopt;
    elements.push_back(*element);
  }
  return Type::Tuple(std::move(elements), a.names().any() ? a.names() : b.names());
}

Type MapShapes(const Type& type, const std::function<PartialShape(const PartialShape&)>& reshape) {
  if (type.is_tensor()) return Type::Tensor(type.dtype(), reshape(type.shape()));
  if (!type.is_tuple()) return type;
  std::vector<Type> elements;
  for (const Type& element : type.elements()) elements.push_back(MapShapes(element, reshape));
  return Type::Tuple(std::move(elements), type.names());
}

Type Stacked(const Type& type, int64_t count) {
  return MapShapes(type, [count](const PartialShape& shape) {
    return shape.has_rank() ? PartialShape(shape.sizes().WithLeading(count)) : shape;
  });
}

Attr DTypesAttr(std::span<const Wire> wires) {
  std::vector<Attr> dtypes;
  for (const Wire& wire : wires) dtypes.emplace_back(GraphDType(wire.type));
  return dtypes;
}

Attr ShapesAttr(std::span<const Wire> wires) {
  std::vector<Attr> shapes;
  for (const Wire& wire : wires) {
    shapes.emplace_back(wire.type.is_tensor() ? wire.type.shape() : PartialShape());
  }
  return shapes;
}

std::vector<Wire> Components(const Expr& element) {
  const std::vector<Wire> leaves = WiresOf(element);
  std::vector<Wire> components;
  for (const int leaf : ComponentOrder(element.type())) components.push_back(leaves[leaf]);
  return components;
}

Attrs ElementAttrs(const Type& element) {
  const std::vector<Type> leaves = element.Leaves();
  std::vector<DType> dtypes;
  std::vector<PartialShape> shapes;
  for (const int leaf : ComponentOrder(element)) {
    dtypes.push_back(leaves[leaf].dtype());
    shapes.push_back(leaves[leaf].shape());
  }
  return {{"output_types", dtypes}, {"output_shapes", shapes}};
}

Expr EmitUnary(std::string_view name, std::string_view op, const Expr& x, const DTypeClass& dtypes,
               const Attrs& attrs) {
  return MapLeaves(x, [&](const Expr& leaf) -> Expr {
    MUSTER_RETURN_IF_ERROR(CheckTensor(name, leaf, dtypes));
    Attrs all = attrs;
    all["T"] = leaf.dtype();
    return Emit(op, {leaf}, std::move(all), leaf.type());
  });
}

Expr EmitBinary(std::string_view name, std::string_view op, const Expr& a, const Expr& b,
                const DTypeClass& dtypes, std::optional<DType> result) {
  return ZipLeaves(name, a, b, [&](const Expr& left, const Expr& right) -> Expr {
    MUSTER_ASSIGN_OR_RETURN(const auto operands, MatchOperands(name, left, right, dtypes));
    const std::optional<PartialShape> shape = BroadcastStatically(left.shape(), right.shape());
    if (!shape) return CannotCombine(name, left, right, "the shapes do not broadcast");
    const DType dtype = operands.first.dtype();
    // The logical ops take nothing but bools, and so have no attribute for it.
    Attrs attrs = op.starts_with("Logical") ? Attrs() : Attrs{{"T", dtype}};
    return Emit(op, {operands.first, operands.second}, std::move(attrs),
                Type::Tensor(result.value_or(dtype), *shape));
  });
}

Expr ZipLeaves(std::string_view op, const Expr& a, const Expr& b,
               const std::function<Expr(const Expr&, const Expr&)>& combine) {
  if (!a.ok()) return a;
  if (!b.ok()) return b;
  if (!a.type().is_tuple()) return MapLeaves(b, [&](const Expr& leaf) { return combine(a, leaf); });
  if (!b.type().is_tuple()) return MapLeaves(a, [&](const Expr& leaf) { return combine(leaf, b); });
  if (!NamesAgree(a.type(), b.type())) return CannotCombine(op, a, b, "the structures differ");
  std::vector<Expr> elements;
  for (size_t i = 0; i < a.elements().size(); ++i) {
    elements.push_back(ZipLeaves(op, a.elements()[i], b.elements()[i], combine));
  }
  return MakeTuple(std::move(elements), (a.type().names().any() ? a : b).type().names());
}

}  // namespace muster::internal
