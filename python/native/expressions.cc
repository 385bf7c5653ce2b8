#include "expressions.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <string>
#include <vector>

#include "errors.h"
#include "lift.h"
#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/math.h"
#include "values.h"

namespace muster::python {
namespace {

using namespace nb::literals;
using Binary = Expr (*)(const Expr&, const Expr&);

thread_local int open_bodies = 0;

class OpenBody {
 public:
  OpenBody() { ++open_bodies; }
  OpenBody(const OpenBody&) = delete;
  OpenBody& operator=(const OpenBody&) = delete;
  ~OpenBody() { --open_bodies; }
};

void CheckDepth(int depth) {
  if (depth > kMaxNesting) {
    RaiseTypeError(InvalidArgument("a structure is nested more than ", kMaxNesting, " deep"));
  }
}

bool HoldsExpr(nb::handle object, int depth) {
  CheckDepth(depth);
  if (nb::isinstance<Expr>(object)) return true;
  if (PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr())) return false;
  const std::optional<Fields> fields = FieldsOf(object);
  return fields && std::ranges::any_of(fields->elements, [&](const nb::object& element) {
           return HoldsExpr(element, depth + 1);
         });
}

Expr ConstantOf(nb::handle object) {
  const absl::StatusOr<Value> value = ToValue(object, {.name = "a constant", .copy = true});
  if (!value.ok()) RaiseTypeError(value.status());
  return Checked(Constant(*value));
}

Expr ToExpr(nb::handle object, int depth) {
  CheckDepth(depth);
  if (nb::isinstance<Expr>(object)) return nb::cast<Expr>(object);
  if (PyFloat_CheckExact(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  if (PyLong_CheckExact(object.ptr())) {
    if (int32_t number = 0; nb::try_cast(object, number)) return number;
    if (int64_t number = 0; nb::try_cast(object, number)) return number;
  }
  if (PyList_Check(object.ptr()) && !HoldsExpr(object, depth)) return ConstantOf(object);
  const std::optional<Fields> fields = FieldsOf(object);
  if (!fields) return ConstantOf(object);
  std::vector<Field> elements;
  for (size_t i = 0; i < fields->elements.size(); ++i) {
    elements.emplace_back(fields->names.empty() ? "" : fields->names[i],
                          ToExpr(fields->elements[i], depth + 1));
  }
  return Checked(Tuple(elements));
}

Expr ToResult(nb::handle result) { return result.is_none() ? Expr() : ToExpr(result, 0); }

// The type of a tuple, or of a federated tuple's members; otherwise null.
const Type* TupleIn(const Expr& x) {
  const Type& inner = x.type().is_federated() ? x.type().member() : x.type();
  return inner.is_tuple() ? &inner : nullptr;
}

size_t Length(const Expr& x) {
  if (const Type* const tuple = TupleIn(x)) return tuple->elements().size();
  RaiseTypeError(InvalidArgument("an expression of type ", x.type(),
                                 " is not a tuple, so it has no length and cannot be unpacked"));
}

nb::iterator Iterate(const Expr& x) {
  nb::list elements;
  for (int i = 0; i < static_cast<int>(Length(x)); ++i) elements.append(Checked(x[i]));
  return nb::iter(elements);
}

Expr Select(const Expr& x, nb::handle key) {
  if (nb::isinstance<nb::str>(key)) return Checked(x[nb::cast<std::string_view>(key)]);
  int index = 0;
  if (!nb::isinstance<Expr>(key) && nb::try_cast(key, index)) {
    if (x.type().is_tensor())
      return Checked(Gather(x, index < 0 ? SizeAlong(x, 0) + index : index));
    const int size = TupleIn(x) != nullptr ? static_cast<int>(Length(x)) : 0;
    return Checked(x[index < 0 && index >= -size ? index + size : index]);
  }
  if (PySlice_Check(key.ptr()) || PyTuple_Check(key.ptr()) || key.is(Py_Ellipsis)) {
    RaiseTypeError(InvalidArgument(
        "an expression takes a name, a position or a tensor of positions as its index; for a "
        "block of a tensor, use muster.ops.slice"));
  }
  return Checked(Gather(x, ToExpr(key, 0)));
}

Expr SelectAttribute(const Expr& x, std::string_view name) {
  const Type* const tuple = TupleIn(x);
  if (tuple != nullptr && tuple->names().Find(name)) return Checked(x[name]);
  throw nb::attribute_error(
      Concat("an expression of type ", x.type(), " has no attribute ", Quote(name)).c_str());
}

[[noreturn]] void RefuseToEvaluate(const Expr& x, const char* use, const char* remedy) {
  RaiseTypeError(InvalidArgument("an expression of type ", x.type(), " cannot be ", use,
                                 ", since it has no value while the computation is written; use ",
                                 remedy));
}

void BindOperator(nb::class_<Expr>& expr, const std::string& name, Binary combine) {
  expr.def(Concat("__", name, "__").c_str(), Lift(combine));
  expr.def(Concat("__r", name, "__").c_str(), [combine](const Expr& self, nb::handle other) {
    return Checked(combine(ToExpr(other, 0), self));
  });
}

void BindOperators(nb::class_<Expr>& expr) {
  using In = const Expr&;
  BindOperator(expr, "add", [](In a, In b) { return a + b; });
  BindOperator(expr, "sub", [](In a, In b) { return a - b; });
  BindOperator(expr, "mul", [](In a, In b) { return a * b; });
  BindOperator(expr, "truediv", [](In a, In b) { return a / b; });
  BindOperator(expr, "floordiv", &FloorDivide);
  BindOperator(expr, "mod", [](In a, In b) { return a % b; });
  BindOperator(expr, "pow", &Pow);
  BindOperator(expr, "matmul", [](In a, In b) { return MatMul(a, b); });
  BindOperator(expr, "and", [](In a, In b) { return a && b; });
  BindOperator(expr, "or", [](In a, In b) { return a || b; });
  // Python itself turns `1 < x` into `x > 1`.
  expr.def("__lt__", Lift(+[](In a, In b) { return a < b; }))
      .def("__le__", Lift(+[](In a, In b) { return a <= b; }))
      .def("__gt__", Lift(+[](In a, In b) { return a > b; }))
      .def("__ge__", Lift(+[](In a, In b) { return a >= b; }))
      .def("__eq__", Lift(&Equal), nb::is_operator())
      .def("__ne__", Lift(&NotEqual), nb::is_operator())
      .def("__neg__", Lift(+[](In x) { return -x; }))
      .def("__invert__", Lift(+[](In x) { return !x; }))
      .def("__abs__", Lift(&Abs));
  // NumPy then leaves `array * expression` to us.
  expr.attr("__array_ufunc__") = nb::none();
}

Expr MakeTuple(const nb::iterable& elements,
               const std::optional<std::vector<std::optional<std::string>>>& names) {
  std::vector<Field> fields;
  for (const nb::handle element : elements) fields.emplace_back(ToExpr(element, 0));
  if (names && names->size() != fields.size()) {
    RaiseTypeError(InvalidArgument(names->size(), " names for ", fields.size(), " elements"));
  }
  for (size_t i = 0; names && i < fields.size(); ++i) fields[i].name = (*names)[i].value_or("");
  return Checked(Tuple(fields));
}

Expr MakeConstant(nb::handle value, nb::handle dtype) {
  if (dtype.is_none()) return ToExpr(value, 0);
  const Type type = Type::Tensor(ToDType(dtype), PartialShape::UnknownRank());
  const absl::StatusOr<Value> converted =
      ToValue(value, type, {.name = "a constant", .copy = true});
  if (!converted.ok()) RaiseTypeError(converted.status());
  return Checked(Constant(*converted));
}

}  // namespace

Expr Checked(Expr expr) {
  if (!expr.ok()) RaiseTypeError(expr.status());
  return expr;
}

Expr ToExpr(nb::handle object) { return ToExpr(object, 0); }
bool HoldsExpr(nb::handle object) { return HoldsExpr(object, 0); }

Body ToBody(nb::handle function) {
  return [function](const Expr& argument) {
    const OpenBody open;
    if (nb::hasattr(function, "__muster_call__")) {
      return ToResult(function.attr("__muster_call__")(Expr(argument)));
    }
    const nb::object adapt = nb::module_::import_("muster._calls").attr("with_one_parameter");
    return ToResult(adapt(function, Type(argument.type()))(Expr(argument)));
  };
}

Body ToBodyWithoutParameter(nb::handle function) {
  return [body = ToBody(function)] {
    const Expr nothing;
    return body({&nothing, 1});
  };
}

bool IsTracing() { return open_bodies > 0; }

void BindExpressions(nb::module_& module) {
  nb::class_<Expr> expr(module, "Expr", nb::is_weak_referenceable(),
                        "Stands for a tensor, a tuple, a sequence or a federated value while a "
                        "computation is written. Making one runs nothing.");
  expr.def_prop_ro("type", [](const Expr& x) { return x.type(); })
      .def_prop_ro(
          "dtype",
          [](const Expr& x) { return nb::cast(x.type()).attr("dtype").operator nb::object(); },
          nb::sig("def dtype(self, /) -> str"), "Of a tensor, such as 'float32'.")
      .def_prop_ro(
          "shape",
          [](const Expr& x) { return nb::cast(x.type()).attr("shape").operator nb::object(); },
          nb::sig("def shape(self, /) -> tuple[int | None, ...] | None"),
          "Of a tensor. None stands for an unknown size, or an unknown rank.")
      .def("__getitem__", &Select, "key"_a,
           "An element of a tuple, by position or name, or rows of a tensor.")
      .def("__getattr__", &SelectAttribute, "name"_a)
      .def("__len__", &Length)
      .def("__iter__", &Iterate, nb::sig("def __iter__(self) -> collections.abc.Iterator[Expr]"))
      .def("__bool__",
           [](const Expr& x) -> bool {
             RefuseToEvaluate(x, "true or false", "muster.ops.if_, muster.ops.where, & or |");
           })
      .def("__array__",
           [](const Expr& x, const nb::args& /*args*/, const nb::kwargs& /*kwargs*/) {
             RefuseToEvaluate(x, "an array", "muster.ops, or muster.python_function");
           })
      .def("__repr__",
           [](const Expr& x) { return ToText(Concat("<muster.Expr ", x.type(), ">")); });
  BindOperators(expr);

  module.def("constant", &MakeConstant, "value"_a, "dtype"_a = nb::none(),
             "A copy of an array, a number or a structure of them. Without a dtype, Python's "
             "numbers are float32 or int32, unless they are combined with a tensor of another.");
  module.def("make_tuple", &MakeTuple, "elements"_a, "names"_a = nb::none());
}

}  // namespace muster::python
