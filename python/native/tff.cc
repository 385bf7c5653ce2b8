// What `muster.tff` needs: arguments that are put together from TensorFlow Federated's own
// messages, and results in the form that it reads.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "gil.h"
#include "muster/base/status.h"
#include "muster/kernels/standard_ops.h"
#include "muster/serialization/wire.h"
#include "runtime.h"

namespace muster::python {
namespace {

using namespace nb::literals;

constexpr const char* kParameter = "muster_arguments";

template <typename T>
T ParseWith(absl::StatusOr<T> (*parse)(std::string_view), const nb::bytes& message) {
  const std::string_view bytes(message.c_str(), message.size());
  return Unwrap([&] {
    const WithoutGil unlocked;
    return parse(bytes);
  }());
}

nb::bytes Serialize(const Value& value) {
  const std::string bytes = Unwrap([&] {
    const WithoutGil unlocked;
    return SerializeValue(value, Dialect::kTff87);
  }());
  return nb::bytes(bytes.data(), bytes.size());
}

Value MakeDataset(const nb::bytes& graph, const nb::bytes& element_type) {
  return Unwrap(Sequence::FromDatasetGraph(ParseWith(&ParseGraphDef, graph),
                                           ParseWith(&ParseTypeProto, element_type)));
}

Value MakeTuple(std::vector<Value> elements, std::vector<std::string> names) {
  if (names.size() > elements.size()) Raise(InvalidArgument("there are more names than elements"));
  return Value::Tuple(std::move(elements), std::move(names));
}

Value MakeFederated(std::vector<Value> members, const nb::bytes& federated_type) {
  const Type type = ParseWith(&ParseTypeProto, federated_type);
  if (!type.is_federated() || (type.all_equal() && members.size() != 1)) {
    Raise(InvalidArgument(members.size(), " members are not a value of type ", type));
  }
  if (!type.all_equal()) return Value::AtClients(std::move(members), type.member());
  return type.placement() == Placement::kServer ? Value::AtServer(std::move(members[0]))
                                                : Value::AtAllClients(std::move(members[0]));
}

// Writes the steps that make `argument`, from the leaves that it adds to the parameter's elements.
Computation WriteArgument(nb::handle argument, std::vector<Value>& leaves) {
  if (nb::isinstance<Value>(argument)) {
    leaves.push_back(nb::cast<Value>(argument));
    const Computation parameter(Computation::Reference{kParameter});
    return Computation(Computation::Selection{parameter, leaves.size() - 1});
  }
  if (nb::hasattr(argument, "elements")) {
    Computation::Tuple tuple;
    for (const nb::handle element : argument.attr("elements")) {
      tuple.elements.push_back(WriteArgument(element, leaves));
    }
    return Computation(std::move(tuple));
  }
  Computation::Call call{WriteArgument(argument.attr("function"), leaves)};
  const nb::object inner = argument.attr("argument");
  if (!inner.is_none()) call.argument = WriteArgument(inner, leaves);
  return Computation(std::move(call));
}

Value InvokeOn(const Runtime& runtime, const Computation& function, nb::handle argument,
               int64_t num_clients, const CancelSource& cancellation) {
  const CancelToken& cancel = cancellation.token();
  if (argument.is_none()) return runtime.Invoke(function, std::nullopt, num_clients, cancel);
  if (nb::isinstance<Value>(argument)) {
    return runtime.Invoke(function, nb::cast<Value>(argument), num_clients, cancel);
  }
  // The calls in the argument are part of the one invocation, so that what they load stays with the
  // clients.
  std::vector<Value> leaves;
  const Computation call(Computation::Call{function, WriteArgument(argument, leaves)});
  return runtime
      .Invoke(Computation(Computation::Lambda{kParameter, call}), Value::Tuple(std::move(leaves)),
              num_clients, cancel)
      .WithNamesFrom(function.type()->result());
}

}  // namespace

void BindTff(nb::module_& module) {
  nb::class_<Value>(module, "Value", "A value that Python does not look into.")
      .def_static(
          "parse", [](const nb::bytes& message) { return ParseWith(&ParseValue, message); },
          "message"_a, "From a Value message.")
      .def_static(
          "array", [](nb::handle array) { return Value(Unwrap(ToTensor(array))); }, "array"_a,
          "It borrows the array.")
      .def_static("dataset", &MakeDataset, "graph"_a, "element_type"_a,
                  "From a GraphDef message and a Type message.")
      .def_static("tuple", &MakeTuple, "elements"_a, "names"_a)
      .def_static("federated", &MakeFederated, "members"_a, "type"_a, "The type is a Type message.")
      .def("serialize", &Serialize, "A Value message, as TensorFlow Federated 0.87 reads it.");

  module.def("invoke_on_value", &InvokeOn, "runtime"_a, "computation"_a, "argument"_a.none(),
             "num_clients"_a, "cancellation"_a,
             "The argument is None, a Value, or a Call or a Tuple of `muster.tff._arguments`.");
  module.def("op_names", [] { return StandardOps()->Names(); }, "What `muster ops` lists.");
}

}  // namespace muster::python
