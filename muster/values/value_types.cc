// How values relate to types.

#include <utility>

#include "muster/base/status.h"
#include "muster/values/value.h"

namespace muster {
namespace {

// The most exact type that accepts both, if they differ only in shapes and in missing names.
std::optional<Type> Generalize(const Type& a, const Type& b) {
  if (a.IsAssignableFrom(b)) return a;
  if (a.kind() != b.kind()) return std::nullopt;
  if (a.is_tensor() && a.dtype() == b.dtype()) {
    return Type::Tensor(a.dtype(), a.shape().Generalize(b.shape()));
  }
  if (a.is_sequence()) {
    const std::optional<Type> element = Generalize(a.element(), b.element());
    return element ? std::optional(Type::Sequence(*element)) : std::nullopt;
  }
  if (!a.is_tuple() || a.elements().size() != b.elements().size()) return std::nullopt;
  std::vector<Type> elements;
  for (size_t i = 0; i < a.elements().size(); ++i) {
    const std::optional<Type> element = Generalize(a.elements()[i], b.elements()[i]);
    if (!element) return std::nullopt;
    elements.push_back(*element);
  }
  Type both = Type::Tuple(std::move(elements), a.names().any() ? a.names() : b.names());
  return both.IsAssignableFrom(b) ? std::optional(std::move(both)) : std::nullopt;
}

bool Fits(const Value& value, const Type& type) {
  switch (value.kind()) {
    case Value::Kind::kTensor:
      return type.is_tensor() && type.dtype() == value.tensor().dtype() &&
             type.shape().Accepts(value.tensor().shape());
    case Value::Kind::kComputation:
      return !value.computation().type() || type.IsAssignableFrom(*value.computation().type());
    case Value::Kind::kSequence: {
      const std::optional<Type>& element = value.sequence().element_type();
      return type.is_sequence() && (!element || type.element().IsAssignableFrom(*element));
    }
    case Value::Kind::kFederated:
      return type.is_federated() && type.placement() == value.placement() &&
             (!type.all_equal() || value.all_equal()) &&
             std::ranges::all_of(value.members(),
                                 [&](const Value& member) { return Fits(member, type.member()); });
    case Value::Kind::kTuple:
      break;
  }
  if (!type.is_tuple()) return false;
  const std::span<const Value> values = value.elements();
  const std::span<const Type> types = type.elements();
  const Names& given = value.names();
  const Names& wanted = type.names();
  if (types.size() != values.size()) return false;
  for (size_t i = 0; i < types.size(); ++i) {
    if ((!given[i].empty() && given[i] != wanted[i]) || !Fits(values[i], types[i])) return false;
  }
  return true;
}

absl::StatusOr<Type> TypeOfMembers(std::span<const Value> members) {
  if (members.empty()) return InvalidArgument("a value at no clients has no type of its own");
  MUSTER_ASSIGN_OR_RETURN(Type type, members[0].GetType());
  for (const Value& member : members.subspan(1)) {
    if (Fits(member, type)) continue;
    MUSTER_ASSIGN_OR_RETURN(const Type other, member.GetType());
    std::optional<Type> both = Generalize(type, other);
    if (!both) return InvalidArgument("clients' members differ in type: ", type, " and ", other);
    type = *std::move(both);
  }
  return type;
}

}  // namespace

absl::StatusOr<Type> Value::GetType() const {
  switch (kind()) {
    case Kind::kTensor:
      return Type::Tensor(tensor().dtype(), tensor().shape());
    case Kind::kComputation:
      if (!computation().type()) return InvalidArgument("the computation has no type");
      return *computation().type();
    case Kind::kSequence:
      if (!sequence().element_type()) return InvalidArgument("the sequence has no element type");
      return Type::Sequence(*sequence().element_type());
    case Kind::kFederated: {
      MUSTER_ASSIGN_OR_RETURN(Type type, members().empty() && member_type()
                                             ? *member_type()
                                             : TypeOfMembers(members()));
      return Type::Federated(std::move(type), placement(), all_equal());
    }
    case Kind::kTuple:
      break;
  }
  std::vector<Type> types;
  for (const Value& element : elements()) {
    MUSTER_ASSIGN_OR_RETURN(types.emplace_back(), element.GetType());
  }
  return Type::Tuple(std::move(types), names());
}

absl::Status Value::CheckType(const Type& type) const {
  if (Fits(*this, type)) return absl::OkStatus();
  const absl::StatusOr<Type> own = GetType();
  if (own.ok()) return InvalidArgument("expected a value of type ", type, ", but got ", *own);
  return InvalidArgument("the value does not fit the type ", type, ", and ",
                         own.status().message());
}

Value Value::WithNamesFrom(const Type& type) && {
  if (is_sequence() && type.is_sequence()) {
    // Names decide the order of a dataset's components, so a typed sequence keeps its own.
    if (!sequence().element_type()) {
      return Sequence(sequence().graph(), sequence().bound(), type.element());
    }
  } else if (is_tuple() && type.is_tuple() && type.elements().size() == elements().size()) {
    std::vector<Value> named = std::move(*this).TakeParts();
    for (size_t i = 0; i < named.size(); ++i) {
      if (!named[i].is_tensor()) named[i] = std::move(named[i]).WithNamesFrom(type.elements()[i]);
    }
    return Tuple(std::move(named), type.names());
  } else if (is_federated() && type.is_federated() &&
             (!type.member().is_tensor() || members().empty())) {
    const Placement where = placement();
    const bool equal = all_equal();
    std::vector<Value> named = std::move(*this).TakeParts();
    for (Value& member : named) member = std::move(member).WithNamesFrom(type.member());
    return Federated(std::move(named), where, equal, type.member());
  }
  return std::move(*this);
}

}  // namespace muster
