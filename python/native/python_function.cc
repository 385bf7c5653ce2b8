#include "python_function.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>
#include <vector>

#include "expressions.h"
#include "gil.h"
#include "muster/base/status.h"
#include "muster/builder/control.h"
#include "muster/engine/support/dataset.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/standard_ops.h"
#include "muster/values/support/components.h"
#include "types.h"
#include "values.h"

namespace muster::python {
namespace {

using namespace nb::literals;

constexpr const char* kOp = "PythonFunction";

// The node's attribute refers to it, so it lives as long as any graph that calls it.
struct PythonFunction final : Object {
  SharedObject callable;
  Type parameter;
  Type result;
  ArrayForm form = ArrayForm::kNumPy;
};

// Reads it within the caller's run, so that a shuffle follows the invocation's key.
absl::StatusOr<std::vector<Value>> ReadDataset(const Tensor& dataset, const Type& element,
                                               internal::RunContext& run) {
  MUSTER_ASSIGN_OR_RETURN(const Sequence sequence, internal::DatasetToSequence(dataset, element));
  MUSTER_ASSIGN_OR_RETURN(const auto iterator,
                          internal::IterateSequence(sequence, run, /*to_end=*/true));
  std::vector<Value> elements;
  while (std::ssize(elements) <= kMostListedElements) {
    MUSTER_RETURN_IF_ERROR(run.cancel.status());
    std::vector<Tensor> components;
    MUSTER_ASSIGN_OR_RETURN(const bool found, iterator->Next(run, components));
    if (!found) return elements;
    MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(),
                            internal::FromComponents(element, std::move(components)));
  }
  return ResourceExhausted("a sequence of more than ", kMostListedElements,
                           " elements cannot become a list");
}

// Gathers the inputs from `next` on into a value of this type.
absl::StatusOr<Value> TakeArgument(KernelContext& context, const Type& type, int& next) {
  if (type.is_tensor()) return context.TakeInput(next++);
  if (type.is_sequence()) {
    MUSTER_ASSIGN_OR_RETURN(auto elements, ReadDataset(context.input(next++), type.element(),
                                                       internal::RunOf(context)));
    // FromValue makes a list of clients' members as of a sequence, and has nothing to compute.
    return Value::AtClients(std::move(elements));
  }
  std::vector<Value> elements;
  for (const Type& element : type.elements()) {
    MUSTER_ASSIGN_OR_RETURN(elements.emplace_back(), TakeArgument(context, element, next));
  }
  return Value::Tuple(std::move(elements), type.names());
}

absl::Status SetOutputs(KernelContext& context, Value result, int& next) {
  if (result.is_tuple()) {
    for (Value& element : std::move(result).TakeParts()) {
      MUSTER_RETURN_IF_ERROR(SetOutputs(context, std::move(element), next));
    }
  } else if (result.is_sequence()) {
    MUSTER_ASSIGN_OR_RETURN(
        Tensor dataset, internal::SequenceToDataset(result.sequence(), internal::RunOf(context)));
    context.SetOutput(next++, std::move(dataset));
  } else {
    context.SetOutput(next++, std::move(result).TakeTensor());
  }
  return absl::OkStatus();
}

absl::Status CallFunction(const PythonFunction& function, KernelContext& context) {
  int next_input = 0;
  MUSTER_ASSIGN_OR_RETURN(Value argument, TakeArgument(context, function.parameter, next_input));
  Value result;
  MUSTER_RETURN_IF_ERROR(WithGil([&]() -> absl::Status {
    // The call may have been cancelled while this thread waited for the GIL.
    MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
    const nb::object returned =
        CallPython(function.callable.get(),
                   nb::make_tuple(FromValue(std::move(argument), {.form = function.form})));
    if (returned.is_none() && function.result == Type()) return absl::OkStatus();
    MUSTER_ASSIGN_OR_RETURN(
        result,
        ToValue(returned, function.result, {.name = "the Python function's result", .copy = true}));
    return absl::OkStatus();
  }));
  int next_output = 0;
  return SetOutputs(context, std::move(result), next_output);
}

absl::StatusOr<Kernel> MakeKernel(NodeInfo& node) {
  auto function = node.Get<Tensor>("function").shared_object<PythonFunction>();
  if (function == nullptr || std::ssize(function->parameter.Leaves()) != node.num_inputs() ||
      std::ssize(function->result.Leaves()) != node.num_outputs()) {
    return InvalidArgument("only muster.python_function can make this op");
  }
  return Kernel([function = std::move(function)](KernelContext& context) {
    return CallFunction(*function, context);
  });
}

Expr MakeCall(nb::handle callable, nb::handle given, nb::handle result_type, bool dlpack) {
  const Expr argument = ToExpr(given);
  const auto function = std::make_shared<PythonFunction>();
  function->callable = Share(callable);
  function->parameter = argument.type();
  function->result = ToType(result_type);
  function->form = dlpack ? ArrayForm::kDLPack : ArrayForm::kNumPy;
  // Plans are cached by the graph's digest, which has only the object's address. A later function
  // may get that address, but never this number.
  static std::atomic<int64_t> count = 0;
  Attrs attrs = {{"function", Tensor::Resource(function)},
                 {"id", ++count},
                 {"num_outputs", static_cast<int64_t>(function->result.Leaves().size())}};
  return Checked(RawOp(kOp, {argument}, std::move(attrs), function->result));
}

}  // namespace

const std::shared_ptr<const OpTable>& OpsWithPython() {
  static const auto* const ops = [] {
    auto table = std::make_shared<OpTable>(*StandardOps());
    table->Add(kOp, "input* -> output*num_outputs", KernelFactory(&MakeKernel),
               {.effect = OpEffect::kStateful,
                .duration = OpDuration::kUnbounded,
                .shape_from_data = true,
                .external = true});
    return new std::shared_ptr<const OpTable>(std::move(table));
  }();
  return *ops;
}

void BindPythonFunction(nb::module_& module) {
  module.def("python_call", &MakeCall, "function"_a, "argument"_a, "result_type"_a,
             "dlpack"_a = false,
             "A step that calls function(argument) when it runs, on one of Muster's threads.\n\n"
             "The function gets its own copy of the whole argument, as a computation's caller gets "
             "a result; with `dlpack`, tensors come as objects for `torch.from_dlpack`.");
}

}  // namespace muster::python
