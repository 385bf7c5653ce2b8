// Binds muster/builder/control.h: branches, loops, assertions, and any op by its name.

#include "muster/builder/control.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <string>
#include <vector>

#include "arrays.h"
#include "errors.h"
#include "lift.h"
#include "muster/base/status.h"

namespace muster::python {
namespace {

using namespace nb::literals;

Attr ToSingleAttr(std::string_view name, nb::handle value) {
  PyObject* const object = value.ptr();
  if (PyBool_Check(object)) return object == Py_True;
  if (int64_t number = 0; PyLong_Check(object) && nb::try_cast(value, number)) return number;
  if (PyFloat_Check(object)) return static_cast<float>(PyFloat_AS_DOUBLE(object));
  if (nb::isinstance<DTypeObject>(value)) return nb::cast<DTypeObject>(value).dtype;
  if (PyUnicode_Check(object)) return nb::cast<std::string>(value);
  if (PyBytes_Check(object))
    return std::string(PyBytes_AS_STRING(object), PyBytes_GET_SIZE(object));
  if (nb::isinstance<Type>(value) && nb::cast<const Type&>(value).is_tensor()) {
    return nb::cast<const Type&>(value).shape();
  }
  if (!IsArray(value)) {
    RaiseTypeError(InvalidArgument("the attribute ", Quote(name), " cannot be this ",
                                   Py_TYPE(object)->tp_name));
  }
  // A scalar of NumPy's stands for a number. Only an array has `__dlpack__`.
  if (!nb::hasattr(value, "__dlpack__")) {
    const nb::object item = value.attr("item")();
    if (!IsArray(item)) return ToSingleAttr(name, item);
  }
  absl::StatusOr<Tensor> tensor = ToTensor(value);
  if (!tensor.ok()) RaiseTypeError(Annotate(tensor.status(), "attribute ", Quote(name)));
  MakeUnique(*tensor);
  return *std::move(tensor);
}

Attr ToAttr(std::string_view name, nb::handle value) {
  if (!PyList_Check(value.ptr()) && !PyTuple_Check(value.ptr())) return ToSingleAttr(name, value);
  std::vector<Attr> list;
  for (const nb::handle item : value) list.push_back(ToSingleAttr(name, item));
  // A list has one type, and Python's writers do not tell 1 from 1.0.
  if (std::ranges::any_of(list, [](const Attr& item) { return item.As<float>() != nullptr; })) {
    for (Attr& item : list) {
      if (const auto* const whole = item.As<int64_t>()) item = static_cast<float>(*whole);
    }
  }
  return list;
}

Expr MakeRawOp(std::string_view op, const nb::iterable& inputs, const nb::dict& given,
               nb::handle result_type) {
  Attrs attrs;
  for (const auto [key, value] : given) {
    const auto name = nb::cast<std::string_view>(key);
    attrs.emplace(name, ToAttr(name, value));
  }
  return Checked(RawOp(op, Argument<std::vector<Expr>>::Convert(inputs), std::move(attrs),
                       ToType(result_type)));
}

Expr MakeIf(nb::handle condition, nb::handle then, nb::handle otherwise) {
  return Checked(
      If(ToExpr(condition), ToBodyWithoutParameter(then), ToBodyWithoutParameter(otherwise)));
}

Expr MakeCase(nb::handle index, const std::vector<nb::object>& branches) {
  std::vector<Body> bodies;
  for (const nb::object& branch : branches) bodies.push_back(ToBodyWithoutParameter(branch));
  return Checked(Case(ToExpr(index), bodies));
}

// Assert has no result, so a wrong condition would otherwise fail only at the end of the body.
void MakeAssert(nb::handle condition, std::string_view message) {
  const Expr holds = ToExpr(condition);
  if (!Type::Tensor(DType::kBool).IsAssignableFrom(holds.type())) {
    RaiseTypeError(InvalidArgument("Assert: the condition must be bool, not ", holds.type()));
  }
  if (!IsTracing()) RaiseTypeError(InvalidArgument("Assert can be used only in a computation"));
  Assert(holds, message);
}

}  // namespace

void BindControl(nb::module_& module) {
  module.def("raw_op", &MakeRawOp, "op"_a, "inputs"_a, "attrs"_a, "result_type"_a,
             "Any op that `muster ops` lists, whose outputs are the leaves of `result_type`.\n\n"
             "An attribute is a bool, a number, a string, a DType, an array, a tensor Type for its "
             "shape, or a list of such. The builder takes the caller's word for the attributes and "
             "the type.");
  module.def("if_", &MakeIf, "condition"_a, "then"_a, "otherwise"_a,
             "Runs one of two functions without parameters, as a scalar bool says.");
  module.def("case", &MakeCase, "index"_a, "branches"_a,
             "Runs the function that a scalar int32 picks, or the last if that is out of range.");
  module.def(
      "while_", Lift(&While), "initial"_a, "condition"_a, "step"_a,
      "Replaces the state with step(state) while condition(state) holds, and gives the last.");
  module.def("call_function", Lift(&CallFunction), "argument"_a, "function"_a,
             "function(argument), kept as a function of the graph: equal ones are stored once.");
  module.def("assert_", &MakeAssert, "condition"_a, "message"_a,
             "Fails the computation with this message unless a scalar bool holds.");
}

}  // namespace muster::python
