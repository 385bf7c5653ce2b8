#include "muster/learning/round/server.h"

#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/learning/round/client.h"
#include "muster/learning/round/trees.h"

namespace muster::internal {
namespace {

Expr TimesWeight(const Expr& weighted) {
  const Expr weight = weighted["weight"];
  const Expr value =
      MapLeaves(weighted["value"], [&](const Expr& x) { return x * Cast(weight, x.dtype()); });
  return Tuple({{"value", value}, {"weight", weight}});
}

Expr OverWeight(const Expr& weighted) {
  return MapLeaves(weighted["value"],
                   [&](const Expr& x) { return x / Cast(weighted["weight"], x.dtype()); });
}

Expr AddClient(const Expr& totals, const Expr& message) {
  return MergeTotals(totals,
                     Message(TimesWeight(message["own"]), TimesWeight(message["aggregated"]),
                             message["sums"], message["greatest"], message["tally"]));
}

// Noise, compression or an attack may push a batch normalisation's variance below zero, after which
// every test would give NaN.
Expr KeepingVariancesValid(const Expr& next, const Expr& old) {
  MUSTER_RETURN_IF_ERROR(next.status());
  std::vector<Expr> buffers = Flatten(next);
  for (int i = 0; i < std::ssize(buffers); ++i) {
    if (!old.type().names()[i].ends_with("running_var")) continue;
    buffers[i] = Where(buffers[i] >= 0, buffers[i], old[i]);
  }
  return Unflatten(old.type(), buffers);
}

Expr AsFigures(const Expr& figures) {
  const Type& type = figures.type();
  bool fits = type.is_tuple();
  for (size_t i = 0; fits && i < type.elements().size(); ++i) {
    fits = !type.names()[i].empty() && figures.elements()[i].shape() == PartialShape();
  }
  if (fits) return Cast(figures, DType::kFloat64);
  return InvalidArgument("an aggregator's figures must be a tuple of named scalars, not ", type);
}

// What the cohort agreed on, and the aggregator's next state and figures.
struct Combined {
  Expr update;   // Of the shared weights.
  Expr buffers;  // The next values of the floating ones.
  Expr state;
  Expr figures;
};

Combined Combine(const RoundPlan& plan, const Expr& state, const Expr& totals,
                 const Expr& aggregated) {
  const Layout& layout = plan.layout;
  const Expr old = state["aggregator"];
  const Aggregator::Result result = plan.aggregator->Combine(
      {aggregated["value"], aggregated["weight"], totals["sums"]["aggregator"], old});
  const Expr update = Conformed("the aggregator's update", result.update, UpdateType(plan));
  const Expr parts = Unflatten(
      Type::Tuple({layout.shared_weights.type(), layout.floating_buffers.type()}), Flatten(update));
  const Expr buffers = layout.Widened(layout.floating_buffers.Of(state["buffers"]));
  return {.update = parts[0],
          .buffers = KeepingVariancesValid(buffers + parts[1], buffers),
          .state = Conformed("the aggregator's next state", result.state.value_or(old), old.type()),
          .figures = AsFigures(result.figures)};
}

}  // namespace

Expr FirstServerState(const RoundPlan& plan, const Expr& weights, const Expr& buffers) {
  const Layout& layout = plan.layout;
  const auto& hook = plan.hooks.server_state;
  const Expr algorithm = hook ? hook(layout.Widened(layout.shared_weights.Of(weights))) : Expr();
  const Expr aggregator = plan.aggregator ? plan.aggregator->ServerState(UpdateType(plan)) : Expr();
  return Tuple({{"weights", weights},
                {"buffers", buffers},
                {"algorithm", StateOf("the server's state", algorithm)},
                {"aggregator", StateOf("the aggregator's state", aggregator)}});
}

Expr Broadcast(const RoundPlan& plan, const Expr& state) {
  const auto& hook = plan.hooks.broadcast;
  const Expr algorithm = hook ? hook(state["algorithm"]) : Expr();
  const Expr aggregator =
      plan.aggregator ? plan.aggregator->Broadcast(state["aggregator"]) : Expr();
  return Tuple({{"weights", state["weights"]},
                {"buffers", state["buffers"]},
                {"algorithm", StateOf("what the server broadcasts", algorithm)},
                {"aggregator", StateOf("what the aggregator broadcasts", aggregator)}});
}

Expr MergeTotals(const Expr& first, const Expr& second) {
  const auto sum = [&](std::string_view part) { return first[part] + second[part]; };
  return Message(sum("own"), sum("aggregated"), sum("sums"),
                 Maximum(first["greatest"], second["greatest"]), sum("tally"));
}

// One aggregate does it all, so that a small client pays for one call.
Expr AddUp(const Expr& messages, const Type& message) {
  MUSTER_RETURN_IF_ERROR(messages.status());
  const auto unpacked = [&](const Expr& packed) { return Unpacked(message, packed); };
  return FederatedAggregate(
      messages, Packed(EmptyMessage(message)),
      [&](const Expr& totals, const Expr& one) {
        return Packed(AddClient(unpacked(totals), unpacked(one)));
      },
      [&](const Expr& a, const Expr& b) { return Packed(MergeTotals(unpacked(a), unpacked(b))); },
      unpacked);
}

Expr UpdateServer(const RoundPlan& plan, const Expr& state, const Expr& totals,
                  const Expr& aggregated, const Expr& clients) {
  const Layout& layout = plan.layout;
  const Expr means = OverWeight(totals["own"]);
  const Combined combined = plan.aggregator != nullptr
                                ? Combine(plan, state, totals, aggregated)
                                : Combined{means["update"], means["buffers"]};
  MUSTER_RETURN_IF_ERROR(combined.update.status());

  const Expr old = layout.Widened(layout.shared_weights.Of(state["weights"]));
  ServerStep step{SendsWeights(plan) ? combined.update : old + combined.update};
  if (plan.hooks.server_step) {
    step = plan.hooks.server_step({.weights = old,
                                   .state = state["algorithm"],
                                   .update = combined.update,
                                   .mean = means["mean"],
                                   .sum = totals["sums"]["algorithm"],
                                   .clients = layout.Widened(clients)});
  }
  const Expr moved = layout.shared_weights.Into(
      state["weights"], Conformed("the server's next weights", step.weights, old.type()));
  // The mean of equal numbers may differ from them in the last bit.
  const Subset& trained = plan.optimizer.trained();
  const Expr weights = trained.Into(state["weights"], trained.Of(moved));

  Expr buffers = layout.floating_buffers.Into(state["buffers"], combined.buffers);
  if (!plan.is_private) {
    const Expr integers = plan.on_sites
                              ? MapLeaves(means["integers"], [](const Expr& x) { return Round(x); })
                              : totals["greatest"];
    buffers = layout.integer_buffers.Into(buffers, integers);
  }
  const Expr algorithm =
      Conformed("the server's next state", step.state.value_or(state["algorithm"]),
                state["algorithm"].type());
  const Expr next = Tuple({{"weights", weights},
                           {"buffers", buffers},
                           {"algorithm", algorithm},
                           {"aggregator", combined.state}});
  Assert(AllFinite(next),
         "the model is not finite after the server's step; a learning rate may be too high");
  return Tuple({{"state", next}, {"figures", combined.figures}});
}

}  // namespace muster::internal
