#include "muster/values/support/components.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "muster/base/status.h"

namespace muster::internal {
namespace {

// The positions of a tuple's elements, in the order in which a dataset yields them.
absl::InlinedVector<size_t, 8> YieldOrder(const Type& tuple) {
  absl::InlinedVector<size_t, 8> order(tuple.elements().size());
  std::iota(order.begin(), order.end(), 0);
  const Names& names = tuple.names();
  if (std::ranges::none_of(order, [&](size_t i) { return names[i].empty(); })) {
    std::ranges::sort(order, [&](size_t a, size_t b) { return names[a] < names[b]; });
  }
  return order;
}

// Numbers the leaves from `next` on in declared order, and lists them in the order of components.
std::vector<int> NumberLeaves(const Type& type, int& next) {
  if (!type.is_tuple()) return {next++};
  std::vector<std::vector<int>> parts;
  for (const Type& element : type.elements()) parts.push_back(NumberLeaves(element, next));
  std::vector<int> order;
  for (const size_t i : YieldOrder(type))
    order.insert(order.end(), parts[i].begin(), parts[i].end());
  return order;
}

// Takes the components that it needs from the front of `rest`.
absl::StatusOr<Value> Assemble(const Type& type, std::span<Tensor>& rest) {
  if (type.is_tuple()) {
    std::vector<Value> elements(type.elements().size());
    for (const size_t i : YieldOrder(type)) {
      MUSTER_ASSIGN_OR_RETURN(elements[i], Assemble(type.elements()[i], rest));
    }
    return Value::Tuple(std::move(elements), type.names());
  }
  if (rest.empty()) return InvalidArgument("it has too few components");
  Tensor& tensor = rest.front();
  rest = rest.subspan(1);
  if (!type.is_tensor() || type.dtype() != tensor.dtype() ||
      !type.shape().Accepts(tensor.shape())) {
    return InvalidArgument("it has ", tensor.TypeString(), " in place of ", type);
  }
  return Value(std::move(tensor));
}

void Flatten(const Type& type, const Value& value, std::vector<Tensor>& out) {
  if (value.is_tensor()) {
    out.push_back(value.tensor());
  } else if (value.is_tuple() && type.is_tuple() &&
             type.elements().size() == value.elements().size()) {
    for (const size_t i : YieldOrder(type)) Flatten(type.elements()[i], value[i], out);
  }
}

}  // namespace

std::vector<int> ComponentOrder(const Type& element) {
  int next = 0;
  return NumberLeaves(element, next);
}

absl::StatusOr<Value> FromComponents(const Type& element, std::vector<Tensor> components) {
  std::span<Tensor> rest(components);
  absl::StatusOr<Value> value = Assemble(element, rest);
  if (value.ok() && rest.empty()) return value;
  return InvalidArgument("an element of the sequence does not fit the type ", element, ": ",
                         value.ok() ? "it has too many components" : value.status().message());
}

std::vector<Tensor> ToComponents(const Type& element, const Value& value) {
  std::vector<Tensor> components;
  Flatten(element, value, components);
  return components;
}

}  // namespace muster::internal
