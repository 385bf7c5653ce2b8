// Binds the federated and sequence intrinsics, with TensorFlow Federated's names and parameters.

#include "muster/builder/federated.h"

#include "lift.h"
#include "muster/builder/sequences.h"

namespace muster::python {
namespace {

using namespace nb::literals;

Expr MapMembers(const Body& function, const Expr& value) { return FederatedMap(value, function); }
Expr MapElements(const Body& function, const Expr& value) { return SequenceMap(value, function); }

Expr EvalAt(nb::handle function, Placement placement) {
  return FederatedEval(ToBodyWithoutParameter(function), placement);
}

Expr MeanOfMembers(const Expr& value, nb::handle weight) {
  return weight.is_none() ? FederatedMean(value) : FederatedWeightedMean(value, ToExpr(weight));
}

}  // namespace

void BindFederated(nb::module_& module) {
  module.def("federated_value", Lift(&FederatedValue), "value"_a, "placement"_a,
             "T -> T@SERVER or T@CLIENTS.");
  module.def("federated_eval", Lift(&EvalAt), "fn"_a, "placement"_a,
             "Calls a function without parameters at the server, or once at each client.");
  module.def("federated_broadcast", Lift(&FederatedBroadcast), "value"_a, "T@SERVER -> T@CLIENTS.");
  module.def("federated_zip", Lift(&FederatedZip), "value"_a,
             "<{A}@CLIENTS,{B}@CLIENTS> -> {<A,B>}@CLIENTS, or likewise at the server.");
  module.def("federated_map", Lift(&MapMembers), "fn"_a, "arg"_a,
             "Applies a function to each member of a federated value, or of a tuple of them.");
  module.def("federated_sum", Lift(&FederatedSum), "value"_a,
             "{T}@CLIENTS -> T@SERVER, leaf by leaf. Shapes must be fully known.");
  module.def("federated_mean", Lift(&MeanOfMembers), "value"_a, "weight"_a = nb::none(),
             "As federated_sum, for floating-point leaves. A weight is a scalar at each client.");
  module.def("federated_min", Lift(&FederatedMin), "value"_a, "The least of each element.");
  module.def("federated_max", Lift(&FederatedMax), "value"_a, "The greatest of each element.");
  module.def("federated_aggregate", Lift(&FederatedAggregate), "value"_a, "zero"_a, "accumulate"_a,
             "merge"_a, "report"_a,
             "Folds the members into `zero` with accumulate(state, member). merge(state, state) "
             "joins two folds, and report(state) gives the result at the server.");
  module.def("federated_select", Lift(&FederatedSelect), "client_keys"_a, "max_key"_a,
             "server_val"_a, "select_fn"_a,
             "Gives each client the sequence of select_fn(server_val, key) for its keys.");
  module.def("federated_secure_select", Lift(&FederatedSecureSelect), "client_keys"_a, "max_key"_a,
             "server_val"_a, "select_fn"_a, "As federated_select. It is secret only on sites.");
  module.def("federated_secure_sum", Lift(&FederatedSecureSum), "value"_a, "max_input"_a,
             "The sum of integers from 0 to `max_input`. It is secret only on sites.");
  module.def("federated_secure_sum_bitwidth", Lift(&FederatedSecureSumBitwidth), "value"_a,
             "bitwidth"_a, "The sum of integers of so many bits. It is secret only on sites.");
  module.def("federated_secure_modular_sum", Lift(&FederatedSecureModularSum), "value"_a,
             "modulus"_a, "The sum of integers under a modulus. It is secret only on sites.");

  module.def("sequence_map", Lift(&MapElements), "fn"_a, "arg"_a,
             "Applies a function to each element of a sequence.");
  module.def("sequence_reduce", Lift(&SequenceReduce), "value"_a, "zero"_a, "op"_a,
             "Replaces the state with op(state, element) for each element, and gives the last.");
  module.def("sequence_sum", Lift(&SequenceSum), "value"_a,
             "The sum of a sequence's elements. Shapes must be fully known.");
}

}  // namespace muster::python
