#include "muster/learning/fedavg.h"

#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/builder/support/map_by_id.h"
#include "muster/learning/internal/definitions.h"
#include "muster/learning/round/client.h"
#include "muster/learning/round/server.h"
#include "muster/learning/round/trees.h"

namespace muster {
namespace {

using internal::Flatten;
using internal::RoundPlan;
using internal::Unflatten;

// A trainer's state of the server as FedAvg's S, in which each tuple has the weights' structure.
Expr ToPublicState(const Expr& state) {
  const Expr weights = state["weights"];
  const Expr algorithm = state["algorithm"];
  if (algorithm.elements().empty()) return weights;
  std::vector<Field> fields = {{"weights", weights}};
  for (size_t i = 0; i < algorithm.elements().size(); ++i) {
    const Expr& part = algorithm.elements()[i];
    fields.emplace_back(std::string(algorithm.type().names()[i]),
                        part.type().is_tuple() ? Unflatten(weights.type(), Flatten(part)) : part);
  }
  return Tuple(fields);
}

Expr FromPublicState(const RoundPlan& plan, const Expr& state) {
  const Expr like = internal::FirstServerState(plan, Zeros(plan.layout.weights), Expr());
  return Unflatten(like.type(), Flatten(state));
}

Expr TrainClient(const RoundPlan& plan, const Expr& model, const Expr& batches) {
  const Expr rate = Constant(*plan.optimizer.optimizer().groups[0].learning_rate, DType::kFloat64);
  return internal::RunClient(
      plan, {.model = model,
             .rates = Tuple({rate}),
             .data = batches,
             .state = internal::FirstClientState(plan, model["weights"], Expr())})["message"];
}

Expr UpdateServer(const RoundPlan& plan, const Expr& state, const Expr& totals) {
  const auto tally = [&](int position) { return Gather(totals["tally"], position); };
  const Expr has_examples = tally(internal::kExamples) > 0;
  Assert(has_examples || Equal(tally(internal::kDropped), 0), internal::kNoClientIsLeft);
  Assert(has_examples, "no client of the cohort has an example");
  const Expr next = internal::UpdateServer(plan, FromPublicState(plan, state), totals, Expr(), 0);
  const Expr loss = tally(internal::kLossSum) / tally(internal::kExamples);
  return Tuple({{"state", ToPublicState(next["state"])},
                {"loss", Cast(loss, DType::kFloat32)},
                {"dropped", Cast(tally(internal::kDropped), DType::kInt64)}});
}

Expr RunRound(const RoundPlan& plan, bool takes_ids, const Expr& argument) {
  const Expr model = FederatedMap(argument["state"], [&](const Expr& state) {
    return internal::Broadcast(plan, FromPublicState(plan, state));
  });
  const Expr members = FederatedZip(Tuple({FederatedBroadcast(model), argument["data"]}));
  Type message;
  const auto train = [&](const Expr& start, const Expr& own) {
    const Expr sent = TrainClient(plan, start, own);
    message = sent.type();
    return internal::Packed(sent);
  };
  const Expr messages =
      takes_ids ? internal::MapById(members, argument["ids"], train) : FederatedMap(members, train);
  return FederatedMap(
      Tuple({argument["state"], internal::AddUp(messages, message)}),
      [&](const Expr& old, const Expr& totals) { return UpdateServer(plan, old, totals); });
}

Expr CountCorrect(const Classifier& model, const Expr& weights, const Expr& batches) {
  return Reduce(batches, int64_t{0}, [&](const Expr& count, const Expr& batch) {
    return count + Sum(Cast(internal::IsCorrect(model, weights, batch), DType::kInt64));
  });
}

absl::StatusOr<RoundPlan> PlanRound(const Classifier& model, const ClassifierData& data,
                                    const FedAvgOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const ModelDefinition definition,
                          internal::DefineClassifier(model, data));
  MUSTER_ASSIGN_OR_RETURN(const Computation first,
                          Build([&] { return internal::FirstWeights(model, data); }));
  MUSTER_ASSIGN_OR_RETURN(const Computation step,
                          internal::BuildStep(definition, first.type()->result()));
  MUSTER_ASSIGN_OR_RETURN(RoundPlan plan,
                          RoundPlan::Create(step, *step.type()->parameter(),
                                            {.optimizer = Optimizer::Sgd(options.learning_rate),
                                             .epochs = options.epochs,
                                             .shuffle = false,
                                             .algorithm = options.algorithm}));
  if (!plan.hooks.client_state && !plan.hooks.buffering) return plan;
  return InvalidArgument(plan.hooks.name, " keeps state for its clients, so it needs a Trainer");
}

}  // namespace

absl::StatusOr<FedAvg> BuildFedAvg(const Classifier& model, const FedAvgOptions& options) {
  const ClassifierData data{options.input, options.classes, options.dtype};
  MUSTER_ASSIGN_OR_RETURN(const RoundPlan plan, PlanRound(model, data, options));
  const auto first_state = [&] {
    return ToPublicState(
        internal::FirstServerState(plan, internal::FirstWeights(model, data), Expr()));
  };
  MUSTER_ASSIGN_OR_RETURN(Computation initialize, Build(first_state));

  const Type batches = Type::Sequence(plan.batch);
  std::vector<Type> parameters = {Type::AtServer(initialize.type()->result()),
                                  Type::AtClients(batches)};
  std::vector<std::string> names = {"state", "data"};
  if (options.takes_ids) {
    parameters.push_back(Type::AtClients(Type::Tensor(DType::kInt64)));
    names.emplace_back("ids");
  }
  MUSTER_ASSIGN_OR_RETURN(
      Computation round,
      Build(Type::Tuple(std::move(parameters), names),
            [&](const Expr& argument) { return RunRound(plan, options.takes_ids, argument); }));
  MUSTER_ASSIGN_OR_RETURN(
      Computation count_correct,
      Build(Type::Tuple({plan.layout.weights, batches}, {"weights", "data"}),
            [&](const Expr& w, const Expr& own) { return CountCorrect(model, w, own); }));
  return FedAvg{batches, std::move(initialize), std::move(round), std::move(count_correct),
                plan.hooks.server_state != nullptr};
}

}  // namespace muster
