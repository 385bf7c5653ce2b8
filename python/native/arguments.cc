#include "arguments.h"

#include "errors.h"
#include "muster/base/status.h"

namespace muster::python {

absl::StatusOr<std::optional<nb::object>> PackArguments(const Type& function,
                                                        const nb::tuple& arguments,
                                                        const nb::dict& named) {
  const Type* const parameter = function.parameter();
  const size_t count = arguments.size() + named.size();
  if (parameter == nullptr) {
    if (count == 0) return std::optional<nb::object>();
    return InvalidArgument("a computation of type ", function, " takes no argument");
  }
  if (count == 1 && named.size() == 0) return std::optional<nb::object>(arguments[0]);
  if (!parameter->is_tuple()) {
    return InvalidArgument("expected one unnamed argument of type ", *parameter, ", but got ",
                           count);
  }
  nb::list elements(arguments);
  for (size_t i = arguments.size(); i < parameter->elements().size(); ++i) {
    const nb::str name = ToText(parameter->names()[i]);
    if (named.contains(name)) elements.append(named[name]);
  }
  if (elements.size() != count || count != parameter->elements().size()) {
    return InvalidArgument("expected the arguments ", *parameter, ", but got ", arguments.size(),
                           " unnamed and ", nb::repr(named.keys()).c_str());
  }
  return std::optional<nb::object>(nb::tuple(elements));
}

}  // namespace muster::python
