#include "muster/serving/internal/implementation.h"

#include <utility>

#include "muster/builder/build.h"
#include "muster/serving/batching/rows.h"
#include "muster/serving/internal/checks.h"
#include "muster/serving/internal/computation_runner.h"

namespace muster::serving::internal {

struct GraphBodyAccess {
  static const Body& Listing(const GraphBody& body) { return body.listing_; }
};

namespace {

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

absl::StatusOr<BuiltGraph> BuildGraph(const Type& parameters, const GraphBody& graph) {
  const Body& listing = GraphBodyAccess::Listing(graph);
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

bool RunsShort(const Implementation& made) {
  return made.batches.short_batch == ShortBatch::kRealRows;
}

absl::StatusOr<Implementation> Implement(const std::shared_ptr<Runtime>& runtime,
                                         const Computation& function, Signature signature,
                                         const BindOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(ComputationRunner runner,
                          MakeRunner(runtime, function, options, /*separate_rows=*/false));
  MUSTER_ASSIGN_OR_RETURN(
      BatchPolicy batches,
      PolicyForComputation(runtime, function, runner.repeatable, signature, options));
  if (batches.size > 1) {
    MUSTER_ASSIGN_OR_RETURN(runner, MakeRunner(runtime, function, options, /*separate_rows=*/true));
  }
  // A run on new shapes starts with a proof, however quick the last run was.
  if (batches.may_share_run) runner.pace = Pace::kAnyLength;
  return Implementation{.signature = std::move(signature),
                        .computation = function,
                        .batches = std::move(batches),
                        .pace = runner.pace,
                        .run = std::move(runner.run)};
}

}  // namespace

absl::StatusOr<Implementation> ImplementCallable(const Signature& signature, Callable function,
                                                 const BindOptions& options) {
  if (!function) return InvalidArgument("the callable is empty");
  MUSTER_ASSIGN_OR_RETURN(BatchPolicy batches, PolicyForCallable(signature, options));
  const auto shared = std::make_shared<const Callable>(std::move(function));
  Implementation made{.signature = signature,
                      .batches = std::move(batches),
                      .pace = options.may_block ? Pace::kMayBlock : Pace::kBounded,
                      .run = RunCallable(shared, signature.result)};
  if (RunsShort(made)) {
    made.run_short = RunCallable(
        shared, signature.result ? std::optional(WithAnyRows(*signature.result)) : std::nullopt);
  }
  return made;
}

absl::StatusOr<Implementation> ImplementGraph(const std::shared_ptr<Runtime>& runtime,
                                              const Signature& signature, const GraphBody& body,
                                              const BindOptions& options) {
  MUSTER_RETURN_IF_ERROR(ChooseBatchSize(signature, {.batching = Batching::kOff}).status());
  MUSTER_ASSIGN_OR_RETURN(const BuiltGraph built, BuildGraph(signature.parameters, body));
  Signature found{signature.parameters};
  if (!built.returns_nothing) found.result = built.computation.type()->result();
  if (signature.result && !(found.result && signature.result->IsAssignableFrom(*found.result))) {
    return InvalidArgument("expected the signature ", signature, ", but the body has ", found);
  }
  MUSTER_ASSIGN_OR_RETURN(Implementation made,
                          Implement(runtime, built.computation, found, options));
  if (!RunsShort(made)) return made;

  // The builder turns known sizes into constants, which would count rows that are not there.
  const absl::StatusOr<BuiltGraph> open = BuildGraph(WithAnyRows(signature.parameters), body);
  MUSTER_RETURN_IF_ERROR(Annotate(open.status(), "with a max_wait, the leading size is unknown"));
  MUSTER_ASSIGN_OR_RETURN(ComputationRunner runner,
                          MakeRunner(runtime, open->computation, options, /*separate_rows=*/true));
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
  if (!RunsShort(made)) return made;

  // A graph for exactly N rows may hold N as a constant, which would count rows that are not there.
  if (signature.parameters != WithAnyRows(signature.parameters)) {
    return InvalidArgument("a computation that changes shared state can have a max_wait only if ",
                           "it takes ", WithAnyRows(signature.parameters), ", but this one takes ",
                           signature.parameters);
  }
  made.run_short = made.run;
  return made;
}

}  // namespace muster::serving::internal
