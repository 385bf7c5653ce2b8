#include "muster/service/internal/outline.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/overloaded.h"

namespace muster::internal {
namespace {

// A tuple that is joined from more values than this is left without a type, and so unchecked here.
constexpr size_t kMostWeight = 4096;

// Whether some value has both types. What is unknown here, the executor checks when it is known.
bool CanMeet(const Type& a, const Type& b) {
  if (a.kind() != b.kind()) return false;
  switch (a.kind()) {
    case Type::Kind::kTensor:
      return a.dtype() == b.dtype() && a.shape().Merge(b.shape());
    case Type::Kind::kSequence:
      return CanMeet(a.element(), b.element());
    case Type::Kind::kFederated:
      return a.placement() == b.placement() && CanMeet(a.member(), b.member());
    case Type::Kind::kFunction:
    case Type::Kind::kPlacement:
      return true;
    case Type::Kind::kTuple:
      break;
  }
  for (size_t i = 0; i < a.elements().size(); ++i) {
    if (!a.names()[i].empty() && !b.names()[i].empty() && a.names()[i] != b.names()[i])
      return false;
  }
  return std::ranges::equal(a.elements(), b.elements(), CanMeet);
}

Outline Of(const Type& type, size_t weight) { return {type, type.names(), weight}; }

Outline OfValue(const Value& value) {
  const absl::StatusOr<Type> type = value.GetType();
  return type.ok() ? Of(*type, 1) : Outline{.names = value.is_tuple() ? value.names() : Names()};
}

absl::StatusOr<Outline> OfCall(std::span<const Outline> inputs) {
  const std::optional<Type>& function = inputs[0].type;
  if (!function) return Outline();
  if (!function->is_function()) {
    return InvalidArgument("cannot call a value of type ", *function, ", which is not a function");
  }
  const Type* const parameter = function->parameter();
  if ((parameter != nullptr) != (inputs.size() > 1)) {
    return InvalidArgument("a function of type ", *function,
                           parameter != nullptr ? " needs an argument" : " takes no argument");
  }
  if (parameter != nullptr && inputs[1].type && !CanMeet(*parameter, *inputs[1].type)) {
    return InvalidArgument("expected an argument of type ", *parameter, ", but got ",
                           *inputs[1].type);
  }
  return Of(function->result(), 1);
}

Outline OfTuple(const Names& names, std::span<const Outline> elements) {
  std::vector<Type> types;
  size_t weight = 1;
  for (const Outline& element : elements) {
    weight += element.weight;
    if (!element.type || weight > kMostWeight) return {.names = names};
    types.push_back(*element.type);
  }
  // The executor refuses a tuple that has more names than elements.
  if (!names[types.size()].empty()) return {};
  return Of(Type::Tuple(std::move(types), names), weight);
}

Outline OfSelection(Selector& selector, const Outline& source) {
  if (const auto* const name = std::get_if<std::string>(&selector)) {
    if (const std::optional<size_t> index = source.names.Find(*name)) selector = *index;
  }
  const auto* const index = std::get_if<size_t>(&selector);
  const bool known = index != nullptr && source.type && source.type->is_tuple() &&
                     *index < source.type->elements().size();
  return known ? Of(source.type->elements()[*index], source.weight) : Outline();
}

}  // namespace

absl::StatusOr<Outline> Infer(Creation& creation, std::span<const Outline> inputs) {
  using Result = absl::StatusOr<Outline>;
  return std::visit(
      Overloaded{[](Value& value) -> Result { return OfValue(value); },
                 [&](CallOptions& /*options*/) -> Result { return OfCall(inputs); },
                 [&](Names& names) -> Result { return OfTuple(names, inputs); },
                 [&](Selector& selector) -> Result { return OfSelection(selector, inputs[0]); }},
      creation.what);
}

}  // namespace muster::internal
