#include "muster/builder/build.h"

#include "muster/builder/internal/computation_writer.h"
#include "muster/builder/support/inlining.h"

namespace muster {
namespace {

absl::StatusOr<Computation> BuildFunction(const std::optional<Type>& parameter, const Body& body) {
  if (parameter) MUSTER_RETURN_IF_ERROR(parameter->Validate());
  MUSTER_ASSIGN_OR_RETURN(const internal::TracedBody traced,
                          internal::TraceBody("Build", parameter, body));
  if (!traced.captures.empty()) {
    return InvalidArgument("Build: the body reads an expression of type ",
                           traced.captures.front().type,
                           " from another Build; make that part of its parameter");
  }
  return internal::WriteComputation(traced);
}

}  // namespace

absl::StatusOr<Computation> Build(const Type& parameter, const Body& body) {
  return BuildFunction(parameter, body);
}

absl::StatusOr<Computation> Build(std::string_view parameter, const Body& body) {
  MUSTER_ASSIGN_OR_RETURN(const Type type, Type::Parse(parameter));
  return BuildFunction(type, body);
}

absl::StatusOr<Computation> Build(const Body& body) { return BuildFunction(std::nullopt, body); }

Expr Call(const Computation& function, const std::optional<Expr>& argument) {
  if (argument && !argument->ok()) return *argument;
  const std::optional<Type>& type = function.type();
  if (!type || !type->is_function() || !function.free_names().empty()) {
    return InvalidArgument("Call: expected a typed function with no free names, not ", function);
  }
  if ((type->parameter() != nullptr) != argument.has_value()) {
    return InvalidArgument("Call: ", *type, " cannot take ",
                           argument ? argument->type().ToString() : "no argument");
  }
  std::optional<Expr> given;
  if (argument) given = internal::Conform("Call", "the argument", *argument, *type->parameter());
  if (internal::CanInline(function)) return internal::Inline(function, given.value_or(Expr()));
  return internal::EmitCall(function, given);
}

}  // namespace muster
