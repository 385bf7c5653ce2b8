#include "values.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <utility>

#include "gil.h"
#include "muster/base/status.h"
#include "muster/executors/context.h"

namespace muster::python {
namespace {

// Set as the module loads, and never released.
nb::handle mapping_class;
nb::handle sequence_class;

// Where a part lies in the whole object. It becomes text only for an error.
struct Place {
  std::string ToString() const {
    if (parent == nullptr) return std::string(name);
    return name.empty() ? Concat(*parent, "[", index, "]") : Concat(*parent, ".", name);
  }

  const Place* parent = nullptr;
  std::string_view name;
  size_t index = 0;
};

const char* ClassName(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

std::vector<nb::object> ItemsOf(nb::handle iterable) {
  std::vector<nb::object> items;
  for (const nb::handle item : iterable) items.push_back(nb::borrow(item));
  return items;
}

template <typename... Pieces>
absl::Status Misfit(const Place& place, const Type& type, const Pieces&... reason) {
  return InvalidArgument(place, " does not fit the type ", type, ": ", reason...);
}

// Puts named fields in the order of the type's names. Gives false if the names differ.
bool Reorder(Fields& fields, const Type& type) {
  if (fields.names.size() != type.elements().size()) return false;
  std::vector<nb::object> ordered(fields.names.size());
  for (size_t i = 0; i < ordered.size(); ++i) {
    const std::optional<size_t> position =
        type.names()[i] == fields.names[i] ? std::optional(i) : type.names().Find(fields.names[i]);
    if (!position || ordered[*position].is_valid()) return false;
    ordered[*position] = fields.elements[i];
  }
  fields.elements = std::move(ordered);
  return true;
}

// Reads one object, whose federated parts must agree on the number of clients.
class Reader {
 public:
  explicit Reader(const ToValueOptions& options) : options_(options) {}

  absl::StatusOr<Value> Read(nb::handle object, const Type& type, const Place& place) {
    if (type.is_federated() && nb::isinstance<ClientValue>(object)) {
      const Value& value = nb::cast<const ClientValue&>(object).value;
      const absl::Status fits = value.CheckType(type);
      return fits.ok() ? absl::StatusOr<Value>(value) : Misfit(place, type, fits.message());
    }
    if (type.is_tensor()) return ReadTensor(object, type, place);
    if (type.is_tuple()) return ReadTuple(object, type, place);
    if (type.is_federated()) return ReadFederated(object, type, place);
    if (!type.is_sequence()) return Misfit(place, type, "a function cannot be passed from Python");
    MUSTER_ASSIGN_OR_RETURN(const auto elements, ReadList(object, type, type.element(), place));
    MUSTER_ASSIGN_OR_RETURN(Sequence sequence, Sequence::FromElements(type.element(), elements));
    return sequence;
  }

  absl::StatusOr<Value> ReadUntyped(nb::handle object, const Place& place, int depth) {
    if (depth > kMaxNesting) return InvalidArgument(options_.name, " is nested too deeply");
    const bool is_tensor = PyList_Check(object.ptr()) &&
                           (nb::len(object) == 0 || !IsArray(PyList_GET_ITEM(object.ptr(), 0)));
    std::optional<Fields> fields = is_tensor ? std::nullopt : FieldsOf(object);
    if (!fields) {
      absl::StatusOr<Tensor> tensor = ToTensor(object);
      if (!tensor.ok()) {
        return Error(tensor.status().code(), place,
                     " is not a tensor: ", tensor.status().message());
      }
      return Keep(*std::move(tensor));
    }
    const Names names(std::move(fields->names));
    std::vector<Value> elements(fields->elements.size());
    for (size_t i = 0; i < elements.size(); ++i) {
      MUSTER_ASSIGN_OR_RETURN(elements[i],
                              ReadUntyped(fields->elements[i], {&place, names[i], i}, depth + 1));
    }
    return Value::Tuple(std::move(elements), names);
  }

 private:
  Value Keep(Tensor tensor) const {
    if (options_.copy) MakeUnique(tensor);
    return tensor;
  }

  absl::StatusOr<Value> ReadTensor(nb::handle object, const Type& type, const Place& place) const {
    absl::StatusOr<Tensor> tensor = ToTensor(object, type.dtype());
    if (absl::IsInvalidArgument(tensor.status())) {
      return Misfit(place, type, tensor.status().message());
    }
    MUSTER_RETURN_IF_ERROR(Annotate(tensor.status(), place));
    if (options_.check_shapes && !type.shape().Accepts(tensor->shape())) {
      return Misfit(place, type, "it has the shape ", tensor->shape());
    }
    return Keep(*std::move(tensor));
  }

  absl::StatusOr<Value> ReadTuple(nb::handle object, const Type& type, const Place& place) {
    std::optional<Fields> fields = FieldsOf(object);
    if (!fields) return Misfit(place, type, "it is ", ClassName(object));
    if (!fields->names.empty() && type.names().any() && !Reorder(*fields, type)) {
      std::ranges::transform(fields->names, fields->names.begin(), Quote);
      return Misfit(place, type, "it has the names [", Join(fields->names, ", "), "]");
    }
    if (fields->elements.size() != type.elements().size()) {
      return Misfit(place, type, "it has ", fields->elements.size(), " elements");
    }
    std::vector<Value> elements(fields->elements.size());
    for (size_t i = 0; i < elements.size(); ++i) {
      MUSTER_ASSIGN_OR_RETURN(
          elements[i], Read(fields->elements[i], type.elements()[i], {&place, type.names()[i], i}));
    }
    return Value::Tuple(std::move(elements), type.names());
  }

  absl::StatusOr<Value> ReadFederated(nb::handle object, const Type& type, const Place& place) {
    if (type.all_equal()) {
      MUSTER_ASSIGN_OR_RETURN(Value member, Read(object, type.member(), place));
      return type.placement() == Placement::kServer ? Value::AtServer(std::move(member))
                                                    : Value::AtAllClients(std::move(member));
    }
    MUSTER_ASSIGN_OR_RETURN(auto members, ReadList(object, type, type.member(), place));
    if (num_clients_.value_or(members.size()) != members.size()) {
      return InvalidArgument(place, " has ", members.size(),
                             " clients, but an earlier argument has ", *num_clients_);
    }
    num_clients_ = members.size();
    return Value::AtClients(std::move(members), type.member());
  }

  // The members of a federated value, or the elements of a sequence.
  absl::StatusOr<std::vector<Value>> ReadList(nb::handle object, const Type& type, const Type& item,
                                              const Place& place) {
    const bool is_text = PyUnicode_Check(object.ptr()) || PyBytes_Check(object.ptr());
    const bool is_list = IsArray(object)
                             ? nb::cast<int>(nb::getattr(object, "ndim", nb::int_(0))) > 0
                             : nb::isinstance(object, sequence_class);
    if (is_text || !is_list) {
      return Misfit(place, type, "it is ", ClassName(object), ", and not a list");
    }
    std::vector<Value> values;
    for (const nb::handle one : object) {
      MUSTER_ASSIGN_OR_RETURN(Value value, Read(one, item, {&place, "", values.size()}));
      values.push_back(std::move(value));
    }
    return values;
  }

  const ToValueOptions& options_;
  std::optional<size_t> num_clients_;
};

nb::list FromValues(std::vector<Value> values, const FromValueOptions& options) {
  nb::list list;
  for (Value& value : values) list.append(FromValue(std::move(value), options));
  return list;
}

nb::object FromTuple(Value tuple, const FromValueOptions& options) {
  const Names names = tuple.names();
  const nb::list elements = FromValues(std::move(tuple).TakeParts(), options);
  bool all_named = names.any();
  for (size_t i = 0; i < elements.size(); ++i) all_named = all_named && !names[i].empty();
  if (!all_named) return nb::tuple(elements);
  nb::dict named;
  for (size_t i = 0; i < elements.size(); ++i) named[ToText(names[i])] = elements[i];
  return named;
}

nb::object FromSequence(const Sequence& sequence, const FromValueOptions& options) {
  std::vector<Value> elements = RunInterruptibly([&](const CancelToken& cancel) {
    return ReadSequence(sequence, kMostListedElements + 1, cancel, options.engine);
  });
  if (std::ssize(elements) > kMostListedElements) {
    Raise(ResourceExhausted("a sequence of more than ", kMostListedElements,
                            " elements cannot become a list"));
  }
  return FromValues(std::move(elements), options);
}

}  // namespace

absl::StatusOr<Value> ToValue(nb::handle object, const Type& type, const ToValueOptions& options) {
  return Reader(options).Read(object, type, {.name = options.name});
}

absl::StatusOr<Value> ToValue(nb::handle object, const ToValueOptions& options) {
  return Reader(options).ReadUntyped(object, {.name = options.name}, 0);
}

nb::object FromValue(Value value, const FromValueOptions& options) {
  if (value.is_tensor()) return FromTensor(std::move(value).TakeTensor(), options.form);
  if (value.is_tuple()) return FromTuple(std::move(value), options);
  if (value.is_sequence()) return FromSequence(value.sequence(), options);
  if (!value.is_federated()) Raise(InvalidArgument("a function cannot be returned to Python"));
  const bool all_equal = value.all_equal();
  std::vector<Value> members = std::move(value).TakeParts();
  if (all_equal) return FromValue(std::move(members[0]), options);
  return FromValues(std::move(members), options);
}

std::optional<Fields> FieldsOf(nb::handle object) {
  Fields fields;
  const auto name_by = [&](nb::handle names) {
    for (const nb::handle name : names)
      fields.names.push_back(nb::cast<std::string>(nb::str(name)));
  };
  if (PyTuple_Check(object.ptr()) || PyList_Check(object.ptr())) {
    fields.elements = ItemsOf(object);
    const bool is_plain = PyTuple_CheckExact(object.ptr()) || PyList_CheckExact(object.ptr());
    if (!is_plain && nb::hasattr(object, "_fields")) name_by(object.attr("_fields"));
  } else if (PyDict_Check(object.ptr()) || nb::isinstance(object, mapping_class)) {
    name_by(object.attr("keys")());
    fields.elements = ItemsOf(object.attr("values")());
  } else if (nb::hasattr(object.type(), "__dataclass_fields__")) {
    for (const nb::handle field : nb::module_::import_("dataclasses").attr("fields")(object)) {
      fields.names.push_back(nb::cast<std::string>(field.attr("name")));
      fields.elements.push_back(nb::getattr(object, fields.names.back().c_str()));
    }
  } else {
    return std::nullopt;
  }
  if (!fields.names.empty() && fields.names.size() != fields.elements.size()) return std::nullopt;
  return fields;
}

void BindValues(nb::module_& /*module*/) {
  const nb::module_ abstract = nb::module_::import_("collections.abc");
  mapping_class = nb::getattr(abstract, "Mapping").release();
  sequence_class = nb::getattr(abstract, "Sequence").release();
}

}  // namespace muster::python
