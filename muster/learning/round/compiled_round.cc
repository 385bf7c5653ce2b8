#include "muster/learning/round/compiled_round.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/builder/support/map_by_id.h"
#include "muster/learning/round/client.h"
#include "muster/learning/round/server.h"
#include "muster/learning/round/trees.h"

namespace muster::internal {
namespace {

const Type& ResultOf(const Computation& function) { return function.type()->result(); }
bool HasTensors(const Type& type) { return !type.Leaves().empty(); }

Type Part(const Type& tuple, std::string_view name) {
  return tuple.elements()[*tuple.names().Find(name)];
}

Type WithPart(const Type& tuple, std::string_view name, Type part) {
  std::vector<Type> elements(tuple.elements().begin(), tuple.elements().end());
  elements[*tuple.names().Find(name)] = std::move(part);
  return Type::Tuple(std::move(elements), tuple.names());
}

Value WithPart(const Value& tuple, std::string_view name, Value part) {
  std::vector<Value> elements(tuple.elements().begin(), tuple.elements().end());
  elements[*tuple.names().Find(name)] = std::move(part);
  return Value::Tuple(std::move(elements), tuple.names());
}

Type Stacked(const Type& type) {
  if (type.is_tensor()) {
    return Type::Tensor(type.dtype(), type.shape().sizes().WithLeading(PartialShape::kUnknown));
  }
  std::vector<Type> elements;
  for (const Type& element : type.elements()) elements.push_back(Stacked(element));
  return Type::Tuple(std::move(elements), type.names());
}

// Writes CompiledRound::train, and notes the types that it meets on the way.
class CohortWriter {
 public:
  CohortWriter(const RoundPlan& plan, Type model, Type client_state)
      : plan_(plan), model_(std::move(model)), state_(std::move(client_state)) {}

  bool gathers() const {
    return plan_.aggregator && plan_.aggregator->gathers() && !plan_.is_private;
  }
  bool takes_own() const { return HasTensors(state_) || plan_.attack || plan_.hooks.buffering; }
  bool keeps() const { return HasTensors(state_) || gathers(); }

  Type Parameter() const {
    const Type float64 = Type::Tensor(DType::kFloat64);
    const Type int64 = Type::Tensor(DType::kInt64);
    std::vector<Type> round(plan_.optimizer.optimizer().groups.size(), float64);
    round.push_back(int64);
    const Type own = Type::Tuple({state_, plan_.attack ? Type::Tensor(DType::kBool) : Type(),
                                  plan_.hooks.buffering ? float64 : Type()});
    return Type::Tuple(
        {Type::AtClients(Type::Tuple(model_.Leaves())), Type::AtClients(Type::Tuple(round)),
         Type::AtClients(plan_.frozen), Type::AtClients(Type::Sequence(plan_.batch)),
         Type::AtClients(int64), takes_own() ? Type::AtClients(own) : Type()},
        {"model", "round", "frozen", "data", "id", "own"});
  }

  Expr Write(const Expr& argument) {
    // Each further member costs a small client some of its time.
    std::vector<Field> members;
    const auto pass = [&](const std::string& name) { members.emplace_back(name, argument[name]); };
    for (const char* name : {"model", "round", "data"}) pass(name);
    if (HasTensors(plan_.frozen)) pass("frozen");
    if (plan_.shuffle) pass("id");
    if (takes_own()) pass("own");
    const Expr results = MapById(FederatedZip(Tuple(members)), argument["id"],
                                 [&](const Expr& member) { return WriteClient(member); });
    if (!keeps()) return Tuple({{"totals", AddUp(results, summed_)}, {"kept", Expr()}});
    return Tuple({{"totals", AddUp(results["message"], summed_)}, {"kept", results["kept"]}});
  }

  // These two are known after Write.
  Type aggregated() const { return Part(message_, "aggregated"); }
  bool sends_more() const {
    return HasTensors(Part(Part(Part(message_, "own"), "value"), "mean")) ||
           HasTensors(Part(Part(message_, "sums"), "algorithm"));
  }

 private:
  ClientInputs InputsIn(const Expr& member) const {
    const std::vector<Expr> round = Flatten(member["round"]);
    const Expr own = takes_own() ? member["own"] : Tuple({Zeros(state_), Expr(), Expr()});
    return {.model = Unpacked(model_, member["model"]),
            .rates = Tuple({round.begin(), round.end() - 1}),
            .seed = round.back(),
            .frozen = HasTensors(plan_.frozen) ? member["frozen"] : Zeros(plan_.frozen),
            .data = member["data"],
            .id = plan_.shuffle ? member["id"] : Expr(),
            .state = own[0],
            .attacks = own[1],
            .staleness = own[2]};
  }

  Expr WriteClient(const Expr& member) {
    const Expr result = RunClient(plan_, InputsIn(member));
    MUSTER_RETURN_IF_ERROR(result.status());
    const Expr message = result["message"];
    const Expr aggregated = message["aggregated"];
    const Expr only_weight = Tuple({{"value", Expr()}, {"weight", aggregated["weight"]}});
    const Expr summed = Message(message["own"], gathers() ? only_weight : aggregated,
                                message["sums"], message["greatest"], message["tally"]);
    message_ = message.type();
    summed_ = summed.type();
    if (!keeps()) return Packed(summed);
    const Expr kept =
        Tuple({{"state", result["state"]}, {"aggregated", gathers() ? aggregated : Expr()}});
    return Tuple({{"message", Packed(summed)}, {"kept", kept}});
  }

  const RoundPlan& plan_;
  const Type model_;
  const Type state_;
  Type message_;
  Type summed_;  // The message without what is gathered.
};

absl::Status CheckAlgorithm(const RoundPlan& plan, const Type& client_state, bool sends_more) {
  if (plan.aggregator == nullptr) return absl::OkStatus();
  const AlgorithmTraits traits{.name = plan.hooks.name,
                               .sends_more = sends_more,
                               .has_client_state = HasTensors(Part(client_state, "algorithm")) ||
                                                   plan.layout.has_local_layers(),
                               .asynchronous = plan.hooks.buffering.has_value(),
                               .cohort = plan.cohort};
  MUSTER_RETURN_IF_ERROR(plan.aggregator->Check(traits));
  if (plan.is_private && (traits.sends_more || traits.asynchronous)) {
    return InvalidArgument(Quote(traits.name), " cannot run under privacy, because ",
                           traits.sends_more ? "its clients send more than their updates"
                                             : "it chooses its own cohorts");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CompiledRound> CompiledRound::Create(
    const RoundPlan& plan, const std::function<Type(const Type&)>& released) {
  const Layout& layout = plan.layout;
  const auto first_states = [&](const Expr& weights, const Expr& buffers) {
    return Tuple({{"server", FirstServerState(plan, weights, buffers)},
                  {"client", FirstClientState(plan, weights, buffers)}});
  };
  MUSTER_ASSIGN_OR_RETURN(const Computation initialize,
                          Build(Type::Tuple({layout.weights, layout.buffers}), first_states));
  const Type state = Part(ResultOf(initialize), "server");
  const Type client_state = Part(ResultOf(initialize), "client");
  Type model;
  MUSTER_ASSIGN_OR_RETURN(const Computation broadcast, Build(state, [&](const Expr& x) {
                            const Expr sent = Broadcast(plan, x);
                            model = sent.type();
                            return Packed(sent);
                          }));

  CohortWriter cohort(plan, model, client_state);
  MUSTER_ASSIGN_OR_RETURN(const Computation train, Build(cohort.Parameter(), [&](const Expr& x) {
                            return cohort.Write(x);
                          }));
  MUSTER_RETURN_IF_ERROR(CheckAlgorithm(plan, client_state, cohort.sends_more()));
  const Type totals = Part(ResultOf(train), "totals").member();
  MUSTER_ASSIGN_OR_RETURN(const Computation no_totals, Build([&] { return EmptyMessage(totals); }));
  MUSTER_ASSIGN_OR_RETURN(const Computation merge,
                          Build(Type::Tuple({totals, totals}), MergeTotals));

  Type sums = Part(totals, "sums");
  if (plan.is_private) sums = WithPart(sums, "aggregator", released(Part(sums, "aggregator")));
  const Type parameter =
      Type::Tuple({state, WithPart(totals, "sums", sums),
                   cohort.gathers() ? Stacked(cohort.aggregated()) : cohort.aggregated(),
                   Type::Tensor(DType::kFloat64)});
  MUSTER_ASSIGN_OR_RETURN(const Computation update, Build(parameter, [&](const Expr& x) {
                            return UpdateServer(plan, x[0], x[1], x[2], x[3]);
                          }));
  const int64_t bytes_down = ByteSize(model) - ByteSize(layout.local_weights.type()) -
                             ByteSize(layout.local_buffers.type());
  return CompiledRound{initialize,     broadcast,        train,        no_totals,
                       merge,          update,           client_state, cohort.takes_own(),
                       cohort.keeps(), cohort.gathers(), bytes_down};
}

Value WithAggregatorSum(const Value& totals, Value sum) {
  return WithPart(totals, "sums", WithPart(*totals.Find("sums"), "aggregator", std::move(sum)));
}

}  // namespace muster::internal
