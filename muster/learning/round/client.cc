#include "muster/learning/round/client.h"

#include <limits>
#include <utility>

#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/builder/support/element_attrs.h"
#include "muster/learning/round/trees.h"

namespace muster::internal {
namespace {

constexpr DType kFloat64 = DType::kFloat64;

Expr Float64(double number) { return Constant(number, kFloat64); }

Expr Floats(std::string_view role, const Expr& tensors) {
  return OfKnownShapes(role, tensors, IsFloating, "floating-point numbers");
}

Expr RealScalar(std::string_view role, const Expr& x) {
  if (x.ok() && !(x.shape() == PartialShape() && (IsFloating(x.dtype()) || IsInteger(x.dtype())))) {
    return InvalidArgument(role, " must be a real scalar, not ", x.type());
  }
  return Cast(x, kFloat64);
}

// Sums of 16-bit numbers would lose the small clients' shares.
Expr AtLeastFloat32(const Expr& tensors) {
  return MapLeaves(tensors, [](const Expr& x) {
    return IsFloating(x.dtype()) && x.dtype() != kFloat64 ? Cast(x, DType::kFloat32) : x;
  });
}

Expr Concatenated(const Type& type, const Expr& first, const Expr& second) {
  const Expr both = Tuple({first, second});
  MUSTER_RETURN_IF_ERROR(both.status());
  return Unflatten(type, Flatten(both));
}

// A client's steps over its batches.
class LocalTraining {
 public:
  LocalTraining(const RoundPlan& plan, const ClientInputs& inputs)
      : plan_(plan),
        layout_(plan.layout),
        inputs_(inputs),
        start_(layout_.Widened(layout_.shared_weights.Of(inputs.model["weights"]))),
        rates_(layout_.Widened(inputs.rates)) {}

  // Gives <weights,buffers,slots,steps,rows,loss>. The last three are float64 sums.
  Expr Run() const {
    const Expr weights =
        layout_.local_weights.Into(inputs_.model["weights"], inputs_.state["weights"]);
    const Expr buffers =
        layout_.local_buffers.Into(inputs_.model["buffers"], inputs_.state["buffers"]);
    const Expr first =
        Tuple({{"weights", weights},
               {"buffers", buffers},
               {"slots", plan_.optimizer.FirstSlots(layout_.Widened(weights), MaySkip())},
               {"steps", Float64(0)},
               {"rows", Float64(0)},
               {"loss", Float64(0)}});
    return Reduce(Batches(), first,
                  [&](const Expr& state, const Expr& batch) { return Step(state, batch); });
  }

  // `weights` are all of the model's, in the layout's dtype.
  ClientView View(const Expr& weights, const Expr& steps) const {
    const Subset& shared = layout_.shared_weights;
    return {.start = start_,
            .weights = shared.Of(weights),
            .server = inputs_.model["algorithm"],
            .state = inputs_.state["algorithm"],
            .rate = shared.Of(plan_.optimizer.RateOfEach(rates_)),
            .steps = layout_.Widened(steps),
            .effective_steps = shared.Of(plan_.optimizer.EffectiveSteps(steps)),
            .examples = Constant(0, layout_.dtype),
            .staleness = layout_.Widened(plan_.hooks.buffering ? inputs_.staleness : Float64(0))};
  }

 private:
  // Whether the model says which weights have a gradient.
  bool MaySkip() const { return plan_.step.type()->result().elements().size() > 3; }

  Expr Batches() const {
    Expr batches = inputs_.data;
    if (plan_.shuffle) batches = Shuffled(batches);
    return plan_.epochs == 1 ? batches : Repeat(batches, plan_.epochs);
  }

  // The builder's Shuffle draws from a key that follows its place in the graph. With seeds, two
  // algorithms that are compared see the same batches.
  Expr Shuffled(const Expr& batches) const {
    MUSTER_RETURN_IF_ERROR(batches.status());
    return RawOp("TorchShuffleDataset",
                 {batches, int64_t{plan_.batch_size}, inputs_.seed, inputs_.id + 1},
                 ElementAttrs(batches.type().element()), batches.type());
  }

  Expr WithFlippedLabels(const Expr& batch) const {
    std::vector<Expr> columns = Flatten(batch);
    Expr& labels = columns[*plan_.attack->label_column];
    const int64_t last = plan_.attack->classes - 1;
    labels = Where(inputs_.attacks && labels >= 0 && labels <= last, last - labels, labels);
    return Unflatten(batch.type(), columns);
  }

  Expr Step(const Expr& state, const Expr& given) const {
    const bool flips = plan_.attack && plan_.attack->kind == Attack::Kind::kFlipLabels;
    const Expr batch = flips ? WithFlippedLabels(given) : given;
    const Expr result =
        Call(plan_.step, Tuple({state["weights"], state["buffers"], inputs_.frozen, batch}));
    const Subset& shared = layout_.shared_weights;
    const Expr steps = state["steps"];
    const Expr weights = layout_.Widened(state["weights"]);

    Expr gradients = layout_.Widened(Conformed("the model's gradient", result[1], layout_.weights));
    MUSTER_RETURN_IF_ERROR(gradients.status());
    if (plan_.hooks.gradient) {
      const Expr changed = plan_.hooks.gradient(View(weights, steps), shared.Of(gradients));
      gradients =
          shared.Into(gradients, Conformed("the algorithm's gradient", changed, start_.type()));
    }
    const Expr stepped = plan_.optimizer.Step(weights, gradients, state["slots"], rates_, steps,
                                              Flatten(MaySkip() ? result[3] : Expr()));
    MUSTER_RETURN_IF_ERROR(stepped.status());
    Expr moved = stepped["weights"];
    if (plan_.hooks.after_step) {
      const Expr changed = plan_.hooks.after_step(View(moved, steps + 1));
      moved = shared.Into(moved, Conformed("the weights after a step", changed, start_.type()));
    }

    const Subset& trained = plan_.optimizer.trained();
    const Expr rows = Cast(SizeAlong(Flatten(batch).front(), 0), kFloat64);
    return Tuple({{"weights", trained.Into(state["weights"], trained.Of(moved))},
                  {"buffers", Conformed("the model's next buffers", result[2], layout_.buffers)},
                  {"slots", stepped["slots"]},
                  {"steps", steps + 1},
                  {"rows", state["rows"] + rows},
                  {"loss", state["loss"] + Cast(result[0], kFloat64) * rows}});
  }

  const RoundPlan& plan_;
  const Layout& layout_;
  const ClientInputs& inputs_;
  const Expr start_;
  const Expr rates_;
};

// The algorithm's message, with every part set and checked.
ClientMessage AskAlgorithm(const RoundPlan& plan, const ClientView& view, const Expr& examples) {
  if (SendsWeights(plan)) return {.update = view.weights, .weight = examples, .state = view.state};
  const ClientMessage given = plan.hooks.send ? plan.hooks.send(view) : ClientMessage();
  const Expr update = given.update.value_or(view.weights - view.start);
  return {.update = Conformed("a client's update", update, view.start.type()),
          .weight = RealScalar("a client's weight", given.weight.value_or(examples)),
          .mean = AtLeastFloat32(Floats("what a client sends", given.mean)),
          .sum = AtLeastFloat32(Floats("what a client sends", given.sum)),
          .state = Conformed("a client's next state", given.state.value_or(view.state),
                             view.state.type())};
}

// The aggregator's message, with every part set and checked.
Aggregator::Message AskAggregator(const RoundPlan& plan, const Aggregator::ClientInput& input) {
  const Layout& layout = plan.layout;
  const Expr whole = Float64(static_cast<double>(ByteSize(layout.shared_weights.type()) +
                                                 ByteSize(layout.floating_buffers.type())));
  if (plan.aggregator == nullptr) return {.state = input.state, .bytes = whole};
  const Aggregator::Message given = plan.aggregator->Send(input);
  Aggregator::Message message{
      .sum = AtLeastFloat32(OfKnownShapes("the aggregator's sum", given.sum, IsNumeric, "numbers")),
      .state = Conformed("the aggregator's next state", given.state.value_or(input.state),
                         input.state.type()),
      .bytes = RealScalar("the aggregator's bytes", given.bytes.value_or(whole))};
  if (plan.is_private) return message;
  message.value = AtLeastFloat32(Floats("the aggregator's value", given.value));
  message.weight = RealScalar("the aggregator's weight", given.weight);
  return message;
}

Expr Weighted(const Expr& value, const Expr& weight) {
  return Tuple({{"value", value}, {"weight", weight}});
}

// That of a client who sends its update.
Expr TallyOf(const RoundPlan& plan, const Expr& end, const Expr& examples, const ClientMessage& own,
             const Expr& update_bytes) {
  const auto further = static_cast<double>(ByteSize(own.mean.type()) + ByteSize(own.sum.type()) +
                                           ByteSize(plan.layout.integer_buffers.type()));
  const Expr loss = plan.epochs == 1 ? end["loss"] : end["loss"] / plan.epochs;
  return Stack({examples, loss, Float64(0), update_bytes + further});
}

// What a client gives in place of `message`, if it sends nothing.
Expr NoMessage(const Type& message, const Expr& is_dropped) {
  const Expr none = EmptyMessage(message);
  const Expr tally = MapLeaves(none["tally"], [&](const Expr&) {
    return Cast(is_dropped, kFloat64) * OneHot(static_cast<int>(kDropped), kTallySize, kFloat64);
  });
  return Message(none["own"], none["aggregated"], none["sums"], none["greatest"], tally);
}

}  // namespace

Expr FirstClientState(const RoundPlan& plan, const Expr& weights, const Expr& buffers) {
  const Layout& layout = plan.layout;
  const auto& hook = plan.hooks.client_state;
  const Expr algorithm = hook ? hook(layout.Widened(layout.shared_weights.Of(weights))) : Expr();
  const Expr aggregator = plan.aggregator ? plan.aggregator->ClientState(UpdateType(plan)) : Expr();
  return Tuple({{"algorithm", StateOf("a client's state", algorithm)},
                {"aggregator", StateOf("the aggregator's state", aggregator)},
                {"weights", layout.local_weights.Of(weights)},
                {"buffers", layout.local_buffers.Of(buffers)}});
}

Type UpdateType(const RoundPlan& plan) {
  std::vector<Type> types;
  std::vector<std::string> names;
  for (const Type& part :
       {plan.layout.shared_weights.type(), plan.layout.floating_buffers.type()}) {
    for (size_t i = 0; i < part.elements().size(); ++i) {
      types.push_back(Type::Tensor(plan.layout.dtype, part.elements()[i].shape()));
      names.emplace_back(part.names()[i]);
    }
  }
  return Type::Tuple(std::move(types), std::move(names));
}

bool SendsWeights(const RoundPlan& plan) {
  return plan.aggregator == nullptr && !plan.hooks.send && !plan.hooks.server_step &&
         !plan.hooks.buffering && !plan.on_sites;
}

Expr Message(const Expr& own, const Expr& aggregated, const Expr& sums, const Expr& greatest,
             const Expr& tally) {
  return Tuple({{"own", own},
                {"aggregated", aggregated},
                {"sums", sums},
                {"greatest", greatest},
                {"tally", tally}});
}

Expr EmptyMessage(const Type& message) {
  const Expr zeros = Zeros(message);
  return Message(zeros["own"], zeros["aggregated"], zeros["sums"],
                 zeros["greatest"] + std::numeric_limits<int64_t>::min(), zeros["tally"]);
}

Expr RunClient(const RoundPlan& plan, const ClientInputs& inputs) {
  const Layout& layout = plan.layout;
  const LocalTraining training(plan, inputs);
  const Expr end = training.Run();
  MUSTER_RETURN_IF_ERROR(end.status());
  const Expr examples = plan.epochs == 1 ? end["rows"] : end["rows"] / plan.epochs;

  ClientView view = training.View(layout.Widened(end["weights"]), end["steps"]);
  view.examples = layout.Widened(examples);
  if (plan.attack && plan.attack->kind == Attack::Kind::kFlipSigns) {
    const Expr flipped = view.start - plan.attack->scale * (view.weights - view.start);
    view.weights = Where(inputs.attacks, flipped, view.weights);
  }
  const ClientMessage own = AskAlgorithm(plan, view, examples);
  MUSTER_RETURN_IF_ERROR(Tuple({*own.update, *own.weight}).status());

  const Expr buffers = layout.floating_buffers.Of(end["buffers"]);
  const Expr old_buffers = layout.floating_buffers.Of(inputs.model["buffers"]);
  const Expr update = Concatenated(UpdateType(plan), *own.update,
                                   layout.Widened(buffers) - layout.Widened(old_buffers));
  const Aggregator::Message aggregated = AskAggregator(
      plan, {update, *own.weight, inputs.model["aggregator"], inputs.state["aggregator"]});

  const bool has_aggregator = plan.aggregator != nullptr;
  const Expr integers = Cast(layout.integer_buffers.Of(end["buffers"]), DType::kInt64);
  std::vector<Field> means = {{"update", has_aggregator ? Expr() : *own.update},
                              {"buffers", has_aggregator ? Expr() : AtLeastFloat32(buffers)},
                              {"mean", own.mean}};
  if (plan.on_sites && !plan.is_private) means.emplace_back("integers", Cast(integers, kFloat64));
  const Expr averaged = Tuple(means);
  const Expr message =
      Message(Weighted(averaged, plan.is_private ? Float64(0) : *own.weight),
              Weighted(aggregated.value, aggregated.weight),
              Tuple({{"algorithm", own.sum}, {"aggregator", aggregated.sum}}),
              plan.is_private || plan.on_sites ? Expr() : integers,
              plan.is_private ? Expr() : TallyOf(plan, end, examples, own, *aggregated.bytes));
  const Expr state = Tuple({{"algorithm", *own.state},
                            {"aggregator", *aggregated.state},
                            {"weights", layout.local_weights.Of(end["weights"])},
                            {"buffers", layout.local_buffers.Of(end["buffers"])}});

  // An aggregator may hide a NaN, as clipping and rounding can, so its input is checked too.
  // Examples are always finite, and a loss that is not does no harm.
  const Expr finite =
      AllFinite(Tuple({averaged, plan.hooks.send ? *own.weight : Expr(), message["aggregated"],
                       message["sums"], state, has_aggregator ? update : Expr()}));
  const Expr has_rows = examples > 0;
  const Expr sends = finite && has_rows;
  if (plan.hooks.send && !plan.is_private) {
    Assert(!sends || *own.weight >= 0, "a client's weight is negative");
  }
  // A weight of zero is not enough, since zero times NaN is NaN. Where would copy every tensor.
  return If(
      sends, [&] { return Tuple({{"message", message}, {"state", state}}); },
      [&] {
        return Tuple({{"message", NoMessage(message.type(), has_rows)}, {"state", inputs.state}});
      });
}

}  // namespace muster::internal
