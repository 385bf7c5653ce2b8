#include "muster/executors/eager/builtins.h"

#include <algorithm>
#include <utility>

#include "muster/base/limits.h"
#include "muster/base/status.h"
#include "muster/executors/eager/local_inputs.h"

namespace muster::internal {
namespace {

// A call of the sequence's own graph on its tensors.
absl::StatusOr<Computation> SequenceAsComputation(const Sequence& sequence) {
  const Graph graph = sequence.ToDatasetGraph();
  const auto retval = std::ranges::find(graph.nodes(), "_Retval", &Node::op);
  if (retval == graph.nodes().end() || retval->inputs.empty()) {
    return InvalidArgument("a sequence's graph has no result");
  }
  std::optional<Type> type;
  if (sequence.element_type()) {
    type = Type::Function(std::nullopt, Type::Sequence(*sequence.element_type()));
  }
  const Binding result{.kind = Binding::Kind::kSequence, .tensor = retval->inputs[0]};
  return Computation(
      Computation::Call{Computation(Computation::Leaf{.graph = graph, .result = result}, type)});
}

absl::StatusOr<Computation> AsComputation(const Value& value) {
  if (value.is_computation()) return value.computation();
  if (value.is_tensor()) return Computation(Computation::Literal{value.tensor()});
  if (value.is_sequence()) return SequenceAsComputation(value.sequence());
  if (value.is_federated()) return Computation(Computation::PlacementLiteral{value.placement()});
  Computation::Tuple tuple{.names = value.names()};
  for (const Value& element : value.elements()) {
    MUSTER_ASSIGN_OR_RETURN(Computation part, AsComputation(element));
    tuple.elements.push_back(std::move(part));
  }
  return Computation(std::move(tuple));
}

template <typename Form>
const Form* FormOf(const Value& value) {
  return value.is_computation() ? value.computation().As<Form>() : nullptr;
}

bool HoldsAll(const Value& value, const DataResolver* resolver) {
  if (const auto* const data = FormOf<Computation::Data>(value)) {
    return resolver != nullptr && resolver->Holds(*data);
  }
  return !value.is_tuple() || std::ranges::all_of(value.elements(), [&](const Value& element) {
    return HoldsAll(element, resolver);
  });
}

}  // namespace

absl::StatusOr<Value> Bind(const Value& function, const Value& argument) {
  if (!function.is_computation()) return InvalidArgument(kBindUri, " takes a function");
  MUSTER_ASSIGN_OR_RETURN(Computation bound, AsComputation(argument));
  const auto* const outer = function.computation().As<Computation::Lambda>();
  Computation call(Computation::Call{function.computation(), std::move(bound)},
                   outer != nullptr ? outer->result.type() : std::nullopt);
  if (call.depth() > GetLimits().max_nesting) {
    return InvalidArgument("a closure nests deeper than ", GetLimits().max_nesting,
                           " levels (max-nesting)");
  }
  return call;
}

absl::StatusOr<Value> Resolve(Value value, const DataResolver* resolver,
                              const CancelToken& cancel) {
  if (const auto* const literal = FormOf<Computation::Literal>(value)) return literal->value;
  if (const auto* const data = FormOf<Computation::Data>(value)) {
    UsedInputs::NoteReference(value.computation());
    if (resolver == nullptr) {
      return Unimplemented("there is no resolver for ", value, "; a worker needs --data-root, and ",
                           "an eager executor needs a DataResolver");
    }
    const std::optional<Type>& type = value.computation().type();
    // The reference's identity stands for whatever files the resolver opens.
    const FileUseScope not_by_name(nullptr);
    MUSTER_ASSIGN_OR_RETURN(Value resolved, resolver->Resolve(*data, type, cancel));
    if (!type) return resolved;
    MUSTER_RETURN_IF_ERROR(Annotate(resolved.CheckType(*type), value));
    return std::move(resolved).WithNamesFrom(*type);
  }
  if (!value.is_tuple()) return value;
  const Names names = value.names();
  std::vector<Value> elements = std::move(value).TakeParts();
  for (Value& element : elements) {
    MUSTER_ASSIGN_OR_RETURN(element, Resolve(std::move(element), resolver, cancel));
  }
  return Value::Tuple(std::move(elements), names);
}

bool NeedsResolving(const Value& value) {
  if (value.is_tuple()) return std::ranges::any_of(value.elements(), NeedsResolving);
  return FormOf<Computation::Literal>(value) != nullptr ||
         FormOf<Computation::Data>(value) != nullptr;
}

void CollectData(const Value& value, std::vector<Value>& references) {
  if (FormOf<Computation::Data>(value) != nullptr) references.push_back(value);
  if (!value.is_tuple()) return;
  for (const Value& element : value.elements()) CollectData(element, references);
}

absl::StatusOr<Value> Locate(const Value& members, const DataResolver* resolver) {
  if (!members.is_federated() || !members.all_equal() || !members.member().is_tuple()) {
    return InvalidArgument(kLocateUri, " takes a tuple at all clients");
  }
  const std::span<const Value> each = members.member().elements();
  MUSTER_ASSIGN_OR_RETURN(Tensor held, Tensor::Allocate(DType::kBool, {std::ssize(each)}));
  std::ranges::transform(each, held.mutable_data<bool>(),
                         [&](const Value& member) { return HoldsAll(member, resolver); });
  return held;
}

}  // namespace muster::internal
