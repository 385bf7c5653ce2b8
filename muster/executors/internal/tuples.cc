#include "muster/executors/internal/tuples.h"

#include <utility>

#include "muster/base/limits.h"
#include "muster/base/status.h"

namespace muster::internal {
namespace {

void CountElements(const Value& tuple, int64_t most, int64_t& count) {
  const std::span<const Value> elements = tuple.elements();
  count += std::ssize(elements);
  for (const Value& element : elements) {
    if (element.is_tuple() && count <= most) CountElements(element, most, count);
  }
}

}  // namespace

Extent Extent::Of(const Value& value) {
  Extent extent{.depth = value.depth()};
  if (value.is_tuple() && extent.depth <= GetLimits().max_nesting) {
    CountElements(value, GetLimits().max_tuple_elements, extent.elements);
  }
  return extent;
}

absl::Status Extent::Check() const {
  if (depth > GetLimits().max_nesting) {
    return InvalidArgument("a value nests deeper than ", GetLimits().max_nesting,
                           " levels (max-nesting)");
  }
  if (elements > GetLimits().max_tuple_elements) {
    return ResourceExhausted("a tuple has more than ", GetLimits().max_tuple_elements,
                             " elements in all (max-tuple-elements)");
  }
  return absl::OkStatus();
}

absl::Status CheckNames(size_t count, const Names& names) {
  if (names[count].empty()) return absl::OkStatus();
  return InvalidArgument("a tuple of ", count, " was given more names than that");
}

absl::StatusOr<Value> CheckedTuple(std::vector<Value> elements, const Names& names) {
  MUSTER_RETURN_IF_ERROR(CheckNames(elements.size(), names));
  Value tuple = Value::Tuple(std::move(elements), names);
  MUSTER_RETURN_IF_ERROR(Extent::Of(tuple).Check());
  return tuple;
}

absl::StatusOr<size_t> ResolveSelector(const Selector& selector, size_t count, const Names& names) {
  if (const auto* const index = std::get_if<size_t>(&selector)) {
    if (*index < count) return *index;
    return InvalidArgument("cannot select element ", *index, " of a tuple of ", count);
  }
  const auto& name = *std::get_if<std::string>(&selector);
  const std::optional<size_t> index = names.Find(name);
  if (index && *index < count) return *index;
  return InvalidArgument("the tuple has no element named ", Quote(name));
}

absl::StatusOr<Value> Select(const Value& source, const Selector& selector) {
  if (!source.is_tuple()) {
    return InvalidArgument("cannot select from ", Quote(source.ToString()), ", which is no tuple");
  }
  MUSTER_ASSIGN_OR_RETURN(const size_t index,
                          ResolveSelector(selector, source.elements().size(), source.names()));
  return source[index];
}

CellPointer TupleCell(std::vector<CellPointer> elements, Names names) {
  return Cell::Derived(std::move(elements),
                       [names = std::move(names)](std::vector<Value> values, const CancelToken&) {
                         return Pending<Value>(CheckedTuple(std::move(values), names));
                       });
}

CellPointer SelectionCell(CellPointer source, Selector selector) {
  return Cell::Derived({std::move(source)}, [selector = std::move(selector)](
                                                std::vector<Value> values, const CancelToken&) {
    return Pending<Value>(Select(values[0], selector));
  });
}

}  // namespace muster::internal
