// Binds muster::Computation as `muster.Computation`, and the ways to get one.

#include <nanobind/stl/string.h>

#include "arguments.h"
#include "expressions.h"
#include "gil.h"
#include "muster/base/status.h"
#include "muster/builder/build.h"
#include "muster/serialization/file.h"
#include "muster/serialization/wire.h"
#include "runtime.h"
#include "types.h"

namespace muster::python {
namespace {

using namespace nb::literals;

absl::StatusOr<Computation> CheckIsFunction(Computation computation) {
  const std::optional<Type>& type = computation.type();
  if (!type) return InvalidArgument("this is not a computation: it has no type");
  if (type->is_function()) return computation;
  return InvalidArgument("the computation has the type ", *type, ", and is not a function");
}

const Type& SignatureOf(const Computation& computation) {
  Check(CheckIsFunction(computation).status());
  return *computation.type();
}

void Parse(Computation* self, const nb::bytes& serialized) {
  absl::StatusOr<Computation> parsed = ParseComputation({serialized.c_str(), serialized.size()});
  if (absl::IsInvalidArgument(parsed.status())) {
    Raise(InvalidArgument("this is not a computation: ", parsed.status().message()));
  }
  new (self) Computation(Unwrap(CheckIsFunction(Unwrap(std::move(parsed)))));
}

nb::bytes Serialize(const Computation& computation) {
  const std::string bytes = Unwrap(SerializeComputation(computation));
  return nb::bytes(bytes.data(), bytes.size());
}

Computation Load(nb::handle given) {
  const std::string path = ToPath(given);
  const auto load = [&]() -> absl::StatusOr<Computation> {
    const WithoutGil unlocked;
    MUSTER_ASSIGN_OR_RETURN(Computation loaded, LoadComputation(path));
    MUSTER_RETURN_IF_ERROR(Annotate(CheckIsFunction(loaded).status(), "file ", Quote(path)));
    return loaded;
  };
  absl::StatusOr<Computation> loaded = load();
  // Python's callers expect a FileNotFoundError or the like, which `open` raises with its errno.
  if (absl::IsNotFound(loaded.status()) || absl::IsPermissionDenied(loaded.status())) {
    nb::module_::import_("io").attr("open")(given, "rb").attr("close")();
  }
  return Unwrap(std::move(loaded));
}

void Save(const Computation& computation, nb::handle given) {
  const std::string path = ToPath(given);
  const absl::Status status = [&] {
    const WithoutGil unlocked;
    return SaveValue(path, computation);
  }();
  if (status.ok() || absl::IsInvalidArgument(status)) return Check(status);
  PyErr_SetObject(PyExc_OSError, ToText(FromAbsl(status.message())).ptr());
  nb::raise_python_error();
}

Expr CallInBody(const Computation& computation, const Expr& argument) {
  const bool takes_none = SignatureOf(computation).parameter() == nullptr;
  if (takes_none && argument.type() == Type()) return Checked(Call(computation));
  return Checked(Call(computation, argument));
}

nb::object CallFromPython(const Computation& computation, const nb::args& given_arguments,
                          const nb::kwargs& given_names) {
  nb::tuple arguments = given_arguments;
  nb::dict named = given_names;
  if (named.size() > 0) {
    const nb::object by_position = nb::module_::import_("muster._calls").attr("by_position");
    const nb::object ordered = by_position(nb::find(computation), arguments, named);
    arguments = nb::borrow<nb::tuple>(ordered[0]);
    named = nb::borrow<nb::dict>(ordered[1]);
  }
  const Type& signature = SignatureOf(computation);
  const bool is_part_of_body =
      IsTracing() && (signature.parameter() == nullptr || HoldsExpr(arguments) || HoldsExpr(named));
  if (!is_part_of_body) return RuntimeOf(nb::none())->Call(computation, arguments, named);
  const auto packed = PackArguments(signature, arguments, named);
  if (!packed.ok()) RaiseTypeError(packed.status());
  return nb::cast(CallInBody(computation, *packed ? ToExpr(**packed) : Expr()));
}

Computation BuildFromPython(nb::handle parameter_type, nb::handle function) {
  absl::StatusOr<Computation> built = parameter_type.is_none()
                                          ? Build(ToBodyWithoutParameter(function))
                                          : Build(ToType(parameter_type), ToBody(function));
  if (!built.ok()) RaiseTypeError(built.status());
  return *std::move(built);
}

}  // namespace

void BindComputation(nb::module_& module) {
  nb::class_<Computation>(module, "Computation", nb::dynamic_attr(), nb::is_weak_referenceable(),
                          "A typed function that Muster can run. `muster.computation` writes one, "
                          "and `muster.load` reads one from a file.")
      .def("__init__", &Parse, "serialized"_a,
           "Takes a Computation message, Muster's or TensorFlow Federated's.")
      .def_prop_ro("type_signature", [](const Computation& self) { return SignatureOf(self); })
      .def_prop_ro("serialized", &Serialize, "Its Computation message.")
      .def("__call__", &CallFromPython,
           nb::sig(
               "def __call__(self, /, *arguments: typing.Any, **named: typing.Any) -> typing.Any"),
           "As `Runtime.invoke`, in this process, where it reads no files.\n\n"
           "Given expressions, in the body of another computation, it becomes a step of that one.")
      .def("__muster_call__", &CallInBody, "argument"_a)
      .def("save", &Save, "path"_a,
           "Writes a file for `muster.load`, `muster run` or C++'s `LoadComputation`, whole or not "
           "at all.\n\nRaises `Error` for a name with another format's extension, such as '.npz', "
           "and OSError if the file cannot be written.")
      .def("__repr__",
           [](const Computation& self) {
             return ToText(Concat("<muster.Computation ", SignatureOf(self), ">"));
           })
      .def("__getstate__", &Serialize)
      .def("__setstate__", &Parse);

  module.def("load", &Load, "path"_a,
             "Reads a saved computation. Raises OSError if the file cannot be opened, and `Error` "
             "if its content is wrong.");
  module.def("build", &BuildFromPython, "parameter_type"_a.none(), "function"_a,
             "The computation that `function` writes from an Expr of this type, or from nothing if "
             "the type is None.");
}

}  // namespace muster::python
