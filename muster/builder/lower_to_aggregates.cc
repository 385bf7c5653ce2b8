#include <utility>

#include "muster/builder/build.h"
#include "muster/builder/federated.h"
#include "muster/builder/internal/computation_writer.h"
#include "muster/builder/support/reductions.h"

namespace muster {
namespace {

Expr FunctionConstant(const Computation& function) {
  return internal::AddOperation(
      {.form = [function](std::span<const Computation> /*inputs*/) { return function; },
       .result = *function.type()});
}

absl::StatusOr<Computation> LowerIntrinsic(const std::string& uri,
                                           const std::optional<Type>& type) {
  if (!type || !type->is_function() || type->parameter() == nullptr) {
    return InvalidArgument("cannot lower ", uri, ", which has no function type");
  }
  return Build(*type->parameter(), [&](const Expr& argument) -> Expr {
    const Expr value = FederatedZip(argument);
    if (!value.ok()) return value;
    MUSTER_ASSIGN_OR_RETURN(const internal::Reduction parts,
                            internal::MakeReduction(uri, value.type().member()));
    return internal::EmitIntrinsic(
        "federated_aggregate",
        internal::MakeTuple({value, Call(parts.zero), FunctionConstant(parts.accumulate),
                             FunctionConstant(parts.merge), FunctionConstant(parts.report)}),
        type->result());
  });
}

// The children of a form, for replacing them.
std::vector<Computation*> ChildrenOf(Computation::Form& form) {
  std::vector<Computation*> children;
  if (auto* lambda = std::get_if<Computation::Lambda>(&form)) {
    children = {&lambda->result};
  } else if (auto* selection = std::get_if<Computation::Selection>(&form)) {
    children = {&selection->source};
  } else if (auto* call = std::get_if<Computation::Call>(&form)) {
    children = {&call->function};
    if (call->argument) children.push_back(&*call->argument);
  } else if (auto* block = std::get_if<Computation::Block>(&form)) {
    children = {&block->result};
    for (auto& local : block->locals) children.push_back(&local.value);
  } else if (auto* tuple = std::get_if<Computation::Tuple>(&form)) {
    for (Computation& element : tuple->elements) children.push_back(&element);
  }
  return children;
}

}  // namespace

absl::StatusOr<Computation> LowerToAggregates(const Computation& computation) {
  const auto* const intrinsic = computation.As<Computation::Intrinsic>();
  if (intrinsic != nullptr && internal::IsReduction(intrinsic->uri)) {
    return LowerIntrinsic(intrinsic->uri, computation.type());
  }
  if (computation.depth() == 1) return computation;
  Computation::Form form = computation.form();
  for (Computation* const child : ChildrenOf(form)) {
    MUSTER_ASSIGN_OR_RETURN(*child, LowerToAggregates(*child));
  }
  return std::visit(
      [&](auto& lowered) { return Computation(std::move(lowered), computation.type()); }, form);
}

}  // namespace muster
