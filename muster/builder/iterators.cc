#include "muster/builder/iterators.h"

#include "muster/builder/internal/graph_writer.h"
#include "muster/builder/internal/operands.h"
#include "muster/builder/internal/trace.h"
#include "muster/builder/support/element_attrs.h"
#include "muster/values/support/components.h"

namespace muster {
namespace {

using internal::ElementAttrs;
using internal::Purity;

absl::Status CheckElement(const Type& element) {
  if (element.Leaves().empty()) return InvalidArgument("SequenceIterator: ", element, " is empty");
  return internal::CheckLeaves("SequenceIterator", element, internal::kAnyDType);
}

Expr MakeOneShot(const Body& sequence, Type& element) {
  constexpr std::string_view kOp = "OneShot";
  MUSTER_ASSIGN_OR_RETURN(const internal::TracedBody body,
                          internal::TraceBody(kOp, std::nullopt, sequence));
  MUSTER_RETURN_IF_ERROR(body.CheckIsGraph(kOp));
  if (!body.result.type().is_sequence()) {
    return InvalidArgument("OneShot: expected a sequence, not ", body.result.type());
  }
  if (!body.captures.empty()) {
    return InvalidArgument("OneShot: the body reads ", body.captures[0].type,
                           " from outside; use an iterator that is initialised instead");
  }
  element = body.result.type().element();
  internal::OperationSpec spec{.op = "OneShotIterator",
                               .attrs = ElementAttrs(element),
                               .result = Type::Tensor(DType::kResource),
                               .purity = Purity::kRandom};
  MUSTER_ASSIGN_OR_RETURN(
      spec.attrs["dataset_factory"],
      internal::WriteFunction({}, internal::WiresOf(body.result), body.effects, spec.library));
  return internal::AddOperation(std::move(spec));
}

}  // namespace

SequenceIterator SequenceIterator::OneShot(const Body& sequence) {
  Type element;
  Expr resource = MakeOneShot(sequence, element);
  return {std::move(element), std::move(resource)};
}

SequenceIterator SequenceIterator::Shared(std::string_view name, const Type& element) {
  if (const absl::Status status = CheckElement(element); !status.ok()) return {element, status};
  return {element, internal::EmitSharedHandle("IteratorV2", name, ElementAttrs(element))};
}

SequenceIterator SequenceIterator::FromHandle(const Expr& handle, const Type& element) {
  if (const absl::Status status = CheckElement(element); !status.ok()) return {element, status};
  const Expr text =
      internal::Conform("FromHandle", "the handle", handle, Type::Tensor(DType::kString));
  return {element, internal::Emit("IteratorFromStringHandleV2", {text}, ElementAttrs(element),
                                  Type::Tensor(DType::kResource), Purity::kRandom)};
}

void SequenceIterator::Initialize(const Expr& sequence) const {
  const Expr dataset =
      internal::Conform("Initialize", "the sequence", sequence, Type::Sequence(element_));
  internal::Emit("MakeIterator", {dataset, resource_}, {}, Type(), Purity::kEffect);
}

Expr SequenceIterator::Next() const {
  if (!resource_.ok()) return resource_;
  const std::vector<Type> types = element_.Leaves();
  const auto order = internal::ComponentOrder(element_);
  std::vector<Type> component_types;
  for (const int leaf : order) component_types.push_back(types[leaf]);
  const Expr components = internal::Emit("IteratorGetNext", {resource_}, ElementAttrs(element_),
                                         Type::Tuple(component_types), Purity::kEffect);
  if (!components.ok()) return components;
  std::vector<Expr> leaves(types.size());
  for (size_t i = 0; i < leaves.size(); ++i) leaves[order[i]] = components.elements()[i];
  return internal::FromLeaves(element_, leaves);
}

Expr SequenceIterator::Handle() const {
  return internal::Emit("IteratorToStringHandle", {resource_}, {}, Type::Tensor(DType::kString),
                        Purity::kRandom);
}

}  // namespace muster
