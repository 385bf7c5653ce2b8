#include "muster/serving/internal/implementation.h"

#include <utility>

#include "muster/builder/build.h"
#include "muster/serving/internal/checks.h"
#include "muster/serving/internal/computation_runner.h"
#include "muster/serving/internal/rows.h"

namespace muster::serving::internal {
namespace {

bool RunsShort(int64_t batch_size, const BindOptions& options) {
  return batch_size > 0 && options.max_wait != absl::InfiniteDuration();
}

Implementation::Run RunCallable(std::shared_ptr<const Callable> function,
                                std::optional<Type> result_type) {
  return [function = std::move(function), type = std::move(result_type)](
             Value arguments, const RandomKey& /*key*/,
             const CancelToken& cancel) -> absl::StatusOr<Value> {
    try {
      MUSTER_ASSIGN_OR_RETURN(Value result, (*function)(std::move(arguments).TakeParts(), cancel));
      MUSTER_RETURN_IF_ERROR(CheckResult(result, type));
      return type ? std::move(result).WithNamesFrom(*type) : result;
    } catch (...) {
      return StatusFromCurrentException();
    }
  };
}

struct BuiltGraph {
  Computation computation;
  bool returns_nothing;
};

absl::StatusOr<BuiltGraph> BuildGraph(const Type& parameters, const Body& listing) {
  bool returns_nothing = false;
  const auto body = [&](const Expr& all) -> Expr {
    const bool spreads = listing.num_parameters() == all.elements().size();
    if (!spreads && (listing.num_parameters() != 1 || all.elements().empty())) {
      return InvalidArgument("the signature has ", all.elements().size(),
                             " parameters, but the body has ", listing.num_parameters());
    }
    const Expr results = listing(spreads ? all.elements() : std::span(&all, 1));
    returns_nothing = results.elements().empty();
    return returns_nothing ? results : results[0];
  };
  MUSTER_ASSIGN_OR_RETURN(Computation computation, Build(parameters, body));
  return BuiltGraph{std::move(computation), returns_nothing};
}

// The same program, with a type that admits any number of rows.
Computation AdmitAnyRows(const Computation& function) {
  const Type type = Type::Function(WithAnyRows(*function.type()->parameter()),
                                   WithAnyRows(function.type()->result()));
  return std::visit([&](const auto& form) { return Computation(form, type); }, function.form());
}

absl::StatusOr<Implementation> Implement(const std::shared_ptr<Runtime>& runtime,
                                         const Computation& function, Signature signature,
                                         const BindOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t batch_size, ChooseBatchSize(signature, options));
  MUSTER_ASSIGN_OR_RETURN(ComputationRunner runner, MakeRunner(runtime, function, options));
  return Implementation{.signature = std::move(signature),
                        .batch_size = batch_size,
                        .pace = runner.pace,
                        .repeatable = runner.repeatable,
                        .run = std::move(runner.run)};
}

}  // namespace

absl::StatusOr<Implementation> ImplementCallable(const Signature& signature, Callable function,
                                                 const BindOptions& options) {
  if (!function) return InvalidArgument("the callable is empty");
  MUSTER_ASSIGN_OR_RETURN(const int64_t batch_size, ChooseBatchSize(signature, options));
  const auto shared = std::make_shared<const Callable>(std::move(function));
  Implementation made{.signature = signature,
                      .batch_size = batch_size,
                      .pace = options.may_block ? Pace::kMayBlock : Pace::kBounded,
                      .run = RunCallable(shared, signature.result)};
  if (RunsShort(batch_size, options)) {
    made.run_short = RunCallable(
        shared, signature.result ? std::optional(WithAnyRows(*signature.result)) : std::nullopt);
  }
  return made;
}

absl::StatusOr<Implementation> ImplementGraph(const std::shared_ptr<Runtime>& runtime,
                                              const Signature& signature, const GraphBody& body,
                                              const BindOptions& options) {
  MUSTER_RETURN_IF_ERROR(ChooseBatchSize(signature, {.batching = Batching::kOff}).status());
  MUSTER_ASSIGN_OR_RETURN(const BuiltGraph built, BuildGraph(signature.parameters, body.listing()));
  Signature found{signature.parameters};
  if (!built.returns_nothing) found.result = built.computation.type()->result();
  if (signature.result && !(found.result && signature.result->IsAssignableFrom(*found.result))) {
    return InvalidArgument("expected the signature ", signature, ", but the body has ", found);
  }
  MUSTER_ASSIGN_OR_RETURN(Implementation made,
                          Implement(runtime, built.computation, found, options));
  if (!RunsShort(made.batch_size, options)) return made;

  // The builder turns known sizes into constants, which would count rows that are not there.
  const absl::StatusOr<BuiltGraph> open =
      BuildGraph(WithAnyRows(signature.parameters), body.listing());
  if (!open.ok() && !made.repeatable) {
    return Annotate(open.status(), "with a max_wait, the leading size is unknown");
  }
  const Computation function = open.ok() ? open->computation : AdmitAnyRows(built.computation);
  MUSTER_ASSIGN_OR_RETURN(ComputationRunner runner, MakeRunner(runtime, function, options));
  made.run_short = std::move(runner.run);
  return made;
}

absl::StatusOr<Implementation> ImplementComputation(const std::shared_ptr<Runtime>& runtime,
                                                    const Computation& computation,
                                                    const BindOptions& options) {
  if (!computation.type()) return InvalidArgument("the computation has no type");
  const Computation function = computation.type()->is_function()
                                   ? computation
                                   : Computation(Computation::Lambda{"", computation},
                                                 Type::Function(std::nullopt, *computation.type()));
  Signature signature{.result = function.type()->result()};
  if (const Type* const parameter = function.type()->parameter()) {
    signature.parameters = parameter->is_tuple() ? *parameter : Type::Tuple({*parameter});
  }
  MUSTER_ASSIGN_OR_RETURN(Implementation made, Implement(runtime, function, signature, options));
  if (!RunsShort(made.batch_size, options)) return made;
  MUSTER_ASSIGN_OR_RETURN(ComputationRunner runner,
                          MakeRunner(runtime, AdmitAnyRows(function), options));
  made.run_short = std::move(runner.run);
  return made;
}

}  // namespace muster::serving::internal
