#include "types.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <string>
#include <vector>

#include "errors.h"
#include "muster/base/status.h"
#include "muster/serialization/wire.h"

namespace muster::python {
namespace {

using namespace nb::literals;
using Kind = Type::Kind;
using OptionalNames = std::optional<std::vector<std::optional<std::string>>>;
using Sizes = std::vector<std::optional<int64_t>>;

std::string_view KindName(const Type& type) {
  constexpr std::array kNames = {"tensor",   "tuple",     "sequence",
                                 "function", "federated", "placement"};
  return kNames[static_cast<size_t>(type.kind())];
}

// An accessor of the wrong kind would stop the program.
const Type& OfKind(const Type& type, Kind kind, const char* attribute) {
  if (type.kind() == kind) return type;
  throw nb::attribute_error(Concat("the type ", type, " has no ", attribute).c_str());
}

Type Validated(Type type) {
  if (const absl::Status status = type.Validate(); !status.ok()) RaiseTypeError(status);
  return type;
}

Type TensorType(nb::handle dtype, const std::optional<Sizes>& sizes) {
  if (!sizes) return Type::Tensor(ToDType(dtype), PartialShape::UnknownRank());
  Shape shape;
  for (const auto& size : *sizes) shape.push_back(size.value_or(PartialShape::kUnknown));
  return Type::Tensor(ToDType(dtype), std::move(shape));
}

Type TupleType(const nb::iterable& types, const OptionalNames& given) {
  std::vector<Type> elements;
  for (const nb::handle type : types) elements.push_back(ToType(type));
  if (!given) return Validated(Type::Tuple(std::move(elements)));
  if (given->size() != elements.size()) {
    RaiseTypeError(InvalidArgument(given->size(), " names for ", elements.size(), " elements"));
  }
  std::vector<std::string> names;
  for (const auto& name : *given) names.push_back(name.value_or(""));
  return Validated(Type::Tuple(std::move(elements), std::move(names)));
}

std::vector<std::optional<std::string_view>> NamesOf(const Type& type) {
  std::vector<std::optional<std::string_view>> names(
      OfKind(type, Kind::kTuple, "names").elements().size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (!type.names()[i].empty()) names[i] = type.names()[i];
  }
  return names;
}

// A type's text would not do for pickling, since it cannot hold every name.
nb::bytes Serialize(const Type& type) {
  const std::string message = Unwrap(SerializeTypeProto(type));
  return nb::bytes(message.data(), message.size());
}

void Deserialize(Type* self, const nb::bytes& message) {
  new (self) Type(Unwrap(ParseTypeProto({message.c_str(), message.size()})));
}

void BindAccessors(nb::class_<Type>& type) {
  type.def_prop_ro("kind", &KindName,
                   "One of 'tensor', 'tuple', 'sequence', 'function', 'federated' and 'placement'.")
      .def_prop_ro(
          "dtype",
          [](const Type& t) { return ToString(OfKind(t, Kind::kTensor, "dtype").dtype()); },
          "Of a tensor, such as 'float32'.")
      .def_prop_ro(
          "shape",
          [](const Type& t) { return FromShape(OfKind(t, Kind::kTensor, "shape").shape()); },
          nb::sig("def shape(self, /) -> collections.abc.Sequence[int | None] | None"),
          "Of a tensor. None stands for an unknown size, or an unknown rank.")
      .def_prop_ro(
          "elements",
          [](const Type& t) {
            const auto elements = OfKind(t, Kind::kTuple, "elements").elements();
            return std::vector(elements.begin(), elements.end());
          },
          "Of a tuple.")
      .def_prop_ro("names", &NamesOf, "Of a tuple, with None for an element that has none.")
      .def_prop_ro(
          "element", [](const Type& t) { return OfKind(t, Kind::kSequence, "element").element(); },
          "Of a sequence.")
      .def_prop_ro(
          "parameter",
          [](const Type& t) {
            const Type* const parameter = OfKind(t, Kind::kFunction, "parameter").parameter();
            return parameter != nullptr ? std::optional(*parameter) : std::nullopt;
          },
          "Of a function; None if it takes no argument.")
      .def_prop_ro(
          "result", [](const Type& t) { return OfKind(t, Kind::kFunction, "result").result(); },
          "Of a function.")
      .def_prop_ro(
          "member", [](const Type& t) { return OfKind(t, Kind::kFederated, "member").member(); },
          "Of a federated type.")
      .def_prop_ro(
          "placement",
          [](const Type& t) { return OfKind(t, Kind::kFederated, "placement").placement(); },
          "Of a federated type.")
      .def_prop_ro(
          "all_equal",
          [](const Type& t) { return OfKind(t, Kind::kFederated, "all_equal").all_equal(); },
          "Of a federated type: whether all its members are the same.");
}

}  // namespace

Type ToType(nb::handle type) {
  if (nb::isinstance<Type>(type)) return nb::cast<Type>(type);
  if (!nb::isinstance<nb::str>(type)) {
    RaiseTypeError(InvalidArgument("expected a muster.Type or its text, such as 'float32[?]', not ",
                                   Py_TYPE(type.ptr())->tp_name));
  }
  absl::StatusOr<Type> parsed = Type::Parse(nb::cast<std::string_view>(type));
  if (!parsed.ok()) RaiseTypeError(parsed.status());
  return *std::move(parsed);
}

DType ToDType(nb::handle dtype) {
  if (nb::isinstance<DTypeObject>(dtype)) return nb::cast<DTypeObject>(dtype).dtype;
  const auto name = nb::cast<std::string>(
      nb::isinstance<nb::str>(dtype) || dtype.is_none()
          ? nb::str(dtype)
          : nb::str(nb::module_::import_("numpy").attr("dtype")(dtype).attr("name")));
  const std::optional<DType> parsed = ParseDType(name);
  if (!parsed) RaiseTypeError(InvalidArgument(Quote(name), " is not one of Muster's dtypes"));
  return *parsed;
}

nb::object FromShape(const PartialShape& shape) {
  if (!shape.has_rank()) return nb::none();
  nb::list sizes;
  for (const int64_t size : shape.sizes()) {
    sizes.append(size == PartialShape::kUnknown ? nb::none() : nb::object(nb::int_(size)));
  }
  return nb::tuple(sizes);
}

void BindTypes(nb::module_& module) {
  nb::enum_<Placement>(module, "Placement", "Where a federated value lies.")
      .value("SERVER", Placement::kServer)
      .value("CLIENTS", Placement::kClients);

  nb::class_<DTypeObject>(module, "DType", "A dtype, as the attribute of an op.")
      .def(
          "__init__",
          [](DTypeObject* self, nb::handle name) { new (self) DTypeObject{ToDType(name)}; },
          "name"_a)
      .def("__str__", [](const DTypeObject& self) { return ToString(self.dtype); });

  nb::class_<Type> type(module, "Type",
                        "The type of a value or a computation. Wherever one is wanted, its text "
                        "will do, as in '{float32[?]}@CLIENTS'.");
  type.def_static("parse", &ToType, "text"_a, "Reads what `str` gives.")
      .def_static("tensor", &TensorType, "dtype"_a, "shape"_a.none() = nb::tuple(),
                  "None stands for an unknown size, or an unknown rank.")
      .def_static("tuple", &TupleType, "types"_a, "names"_a = nb::none())
      .def_static(
          "sequence", [](nb::handle element) { return Validated(Type::Sequence(ToType(element))); },
          "element"_a)
      .def_static(
          "at_server", [](nb::handle member) { return Validated(Type::AtServer(ToType(member))); },
          "member"_a)
      .def_static(
          "at_clients",
          [](nb::handle member) { return Validated(Type::AtClients(ToType(member))); }, "member"_a)
      .def("__str__", [](const Type& self) { return ToText(self.ToString()); })
      .def("__repr__", [](const Type& self) { return ToText(Concat("<muster.Type ", self, ">")); })
      .def(
          "__eq__", [](const Type& a, const Type& b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](const Type& self) { return self.digest().low; })
      .def("__getstate__", &Serialize)
      .def("__setstate__", &Deserialize);
  BindAccessors(type);
}

}  // namespace muster::python
