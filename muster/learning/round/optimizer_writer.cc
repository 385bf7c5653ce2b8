#include "muster/learning/round/optimizer_writer.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "muster/base/status.h"
#include "muster/builder/array.h"
#include "muster/builder/math.h"
#include "muster/learning/round/trees.h"

namespace muster::internal {
namespace {

using Kind = Optimizer::Kind;
using Group = Optimizer::Group;

// One step of one group. The engine merges the scalars that are written anew for each weight.
class Rule {
 public:
  Rule(const Group& group, Expr rate, Expr steps)
      : group_(group), rate_(std::move(rate)), steps_(std::move(steps)) {}

  // Gives the next weight, and appends the next slots in the order of FirstSlotsOf.
  Expr Apply(Kind kind, Expr weight, Expr gradient, const Expr& slots,
             std::vector<Field>& next) const {
    const double decay = *group_.weight_decay;
    if (group_.maximize) gradient = -gradient;
    if (decay != 0 && group_.decoupled_weight_decay) weight = weight * (1 - rate_ * decay);
    if (decay != 0 && !group_.decoupled_weight_decay) gradient = gradient + decay * weight;
    switch (kind) {
      case Kind::kSgd:
        return weight - Sgd(gradient, slots, next);
      case Kind::kRmsProp:
        return weight - RmsProp(gradient, slots, next);
      case Kind::kAdagrad:
        return weight - Adagrad(gradient, slots, next);
      case Kind::kAdam:
      case Kind::kAdamW:
        break;
    }
    return weight - Adam(gradient, slots, next);
  }

 private:
  Expr Narrowed(const Expr& scalar) const { return Cast(scalar, rate_.dtype()); }

  Expr Sgd(const Expr& gradient, const Expr& slots, std::vector<Field>& next) const {
    const double momentum = *group_.momentum;
    if (momentum == 0) return rate_ * gradient;
    Expr added = gradient;
    if (group_.dampening != 0) {
      // The first gradient is not dampened.
      added = Narrowed(1 - *group_.dampening * Sign(steps_)) * gradient;
    }
    const Expr velocity = momentum * slots["velocity"] + added;
    next.emplace_back("velocity", velocity);
    return rate_ * (group_.nesterov ? gradient + momentum * velocity : velocity);
  }

  Expr Adam(const Expr& gradient, const Expr& slots, std::vector<Field>& next) const {
    const double beta1 = *group_.beta1;
    const double beta2 = *group_.beta2;
    const Expr mean = beta1 * slots["mean"] + (1 - beta1) * gradient;
    Expr squares = beta2 * slots["squares"] + (1 - beta2) * Square(gradient);
    next.insert(next.end(), {{"mean", mean}, {"squares", squares}});
    if (group_.amsgrad) {
      squares = Maximum(slots["greatest"], squares);
      next.emplace_back("greatest", squares);
    }
    // Both averages start at zero, and these make up for that.
    const Expr rate = rate_ / Narrowed(1 - Pow(beta1, steps_ + 1));
    const Expr scale = Narrowed(1 / Sqrt(1 - Pow(beta2, steps_ + 1)));
    return rate * mean / (Sqrt(squares) * scale + *group_.epsilon);
  }

  Expr RmsProp(const Expr& gradient, const Expr& slots, std::vector<Field>& next) const {
    const double alpha = *group_.alpha;
    Expr squares = alpha * slots["squares"] + (1 - alpha) * Square(gradient);
    next.emplace_back("squares", squares);
    if (group_.centered) {
      const Expr mean = slots["mean"] + (1 - alpha) * (gradient - slots["mean"]);
      next.emplace_back("mean", mean);
      squares = squares - Square(mean);
    }
    Expr move = gradient / (Sqrt(squares) + *group_.epsilon);
    if (group_.momentum != 0) {
      move = *group_.momentum * slots["velocity"] + move;
      next.emplace_back("velocity", move);
    }
    return rate_ * move;
  }

  Expr Adagrad(const Expr& gradient, const Expr& slots, std::vector<Field>& next) const {
    const Expr squares = slots["squares"] + Square(gradient);
    next.emplace_back("squares", squares);
    const Expr rate = rate_ / Narrowed(1 + steps_ * *group_.learning_rate_decay);
    return rate * gradient / (Sqrt(squares) + *group_.epsilon);
  }

  const Group& group_;
  Expr rate_;
  Expr steps_;
};

Expr FirstSlotsOf(Kind kind, const Group& group, const Expr& weight, bool may_skip) {
  const Expr zeros = ZerosLike(weight);
  std::vector<Field> slots;
  if (kind == Kind::kAdam || kind == Kind::kAdamW) slots = {{"mean", zeros}, {"squares", zeros}};
  if (kind == Kind::kRmsProp) slots.emplace_back("squares", zeros);
  if (kind == Kind::kAdagrad)
    slots.emplace_back("squares", zeros + *group.initial_accumulator_value);
  if (group.amsgrad) slots.emplace_back("greatest", zeros);
  if (group.centered) slots.emplace_back("mean", zeros);
  if (group.momentum.value_or(0) != 0) slots.emplace_back("velocity", zeros);
  if (may_skip) slots.emplace_back("steps", Constant(0, DType::kFloat64));
  return Tuple(slots);
}

// The sum, over so many steps, of the velocity that gradients of 1 give.
Expr EffectiveStepsOf(const Group& group, const Expr& steps) {
  const double momentum = group.momentum.value_or(0);
  if (momentum == 0) return steps;
  // The first gradient counts `first` times in all, and the others together `later` times.
  const Expr first = momentum == 1 ? steps : (1 - Pow(momentum, steps)) / (1 - momentum);
  const Expr later = momentum == 1 ? steps * (steps - 1) / 2 : (steps - first) / (1 - momentum);
  const Expr velocities = first + (1 - group.dampening.value_or(0)) * later;
  return group.nesterov ? steps + momentum * velocities : velocities;
}

absl::StatusOr<std::vector<std::optional<int>>> AssignGroups(const std::vector<Group>& groups,
                                                             const std::vector<std::string>& names,
                                                             std::span<const std::string> frozen) {
  const std::set<std::string_view> ignored(frozen.begin(), frozen.end());
  std::map<std::string_view, std::optional<int>> named;
  for (const std::string& name : names) named[name] = std::nullopt;
  std::optional<int> rest;
  for (int group = 0; group < std::ssize(groups); ++group) {
    if (!groups[group].weights) {
      if (std::exchange(rest, group)) {
        return InvalidArgument("only one group of the optimizer may leave out its weights' names");
      }
      continue;
    }
    for (const std::string& name : *groups[group].weights) {
      if (ignored.contains(name)) continue;
      const auto found = named.find(name);
      if (found == named.end()) {
        return InvalidArgument("the optimizer names ", Quote(name),
                               ", which is no weight of the model");
      }
      if (std::exchange(found->second, group).value_or(group) != group) {
        return InvalidArgument("the weight ", Quote(name), " is in two groups of the optimizer");
      }
    }
  }
  std::vector<std::optional<int>> group_of;
  for (const std::string& name : names) group_of.push_back(named[name] ? named[name] : rest);
  return group_of;
}

std::string DescribeGroup(const Group& group) {
  std::string text;
  const auto add = [&](std::string_view name, std::optional<double> number) {
    if (number.value_or(0) != 0) text += Concat(" ", name, "=", *number);
  };
  const auto add_flag = [&](std::string_view name, bool flag) {
    if (flag) text += Concat(" ", name);
  };
  add("weight_decay", group.weight_decay);
  add("momentum", group.momentum);
  add("dampening", group.dampening);
  add("beta1", group.beta1);
  add("beta2", group.beta2);
  add("epsilon", group.epsilon);
  add("alpha", group.alpha);
  add("learning_rate_decay", group.learning_rate_decay);
  add("initial_accumulator_value", group.initial_accumulator_value);
  add_flag("maximize", group.maximize);
  add_flag("nesterov", group.nesterov);
  add_flag("amsgrad", group.amsgrad);
  add_flag("decoupled_weight_decay", group.decoupled_weight_decay);
  add_flag("centered", group.centered);
  return text;
}

}  // namespace

absl::StatusOr<OptimizerWriter> OptimizerWriter::Create(const Optimizer& optimizer,
                                                        const Layout& layout,
                                                        std::span<const std::string> frozen) {
  OptimizerWriter writer;
  writer.weights_ = layout.weights;
  writer.dtype_ = layout.dtype;
  MUSTER_ASSIGN_OR_RETURN(writer.optimizer_, optimizer.Completed());
  MUSTER_ASSIGN_OR_RETURN(writer.group_of_,
                          AssignGroups(optimizer.groups, LeafNames(layout.weights), frozen));
  std::vector<bool> trained;
  for (const std::optional<int>& group : writer.group_of_) trained.push_back(group.has_value());
  writer.trained_ = Subset(layout.weights, std::move(trained));
  if (writer.trained_.empty() && !writer.group_of_.empty()) {
    return InvalidArgument("the optimizer has none of the model's weights");
  }
  return writer;
}

std::string OptimizerWriter::Describe() const {
  std::vector<std::string> groups;
  for (const Group& group : optimizer_.groups) groups.push_back(DescribeGroup(group));
  std::string text = Concat(optimizer_.name(), Join(groups, ";"));
  if (optimizer_.clip_norm) text += Concat(" clip_norm=", *optimizer_.clip_norm);
  if (optimizer_.clip_value) text += Concat(" clip_value=", *optimizer_.clip_value);
  if (std::ranges::any_of(group_of_, [](const auto& group) { return group != 0; })) {
    Digester members;
    for (const std::optional<int>& group : group_of_) members.AddNumber(group.value_or(-1) + 1);
    text += Concat(" groups=", members.Finish());
  }
  return text == "sgd" ? "" : text;
}

Expr OptimizerWriter::FirstSlots(const Expr& weights, bool may_skip) const {
  MUSTER_RETURN_IF_ERROR(weights.status());
  std::vector<Field> slots;
  for (const Expr& weight : Flatten(weights)) {
    const std::optional<int> group = group_of_[slots.size()];
    slots.emplace_back(
        group ? FirstSlotsOf(optimizer_.kind, optimizer_.groups[*group], weight, may_skip)
              : Expr());
  }
  return Tuple(slots);
}

Expr OptimizerWriter::Clipped(const Expr& gradients) const {
  Expr clipped = gradients;
  if (optimizer_.clip_norm) {
    constexpr double kGuard = 1e-6;  // PyTorch's, against a norm of 0.
    Expr squares = Constant(0, dtype_);
    for (const Expr& gradient : Flatten(gradients)) squares = squares + Sum(Square(gradient));
    clipped = clipped * Minimum(*optimizer_.clip_norm / (Sqrt(squares) + kGuard), 1);
  }
  if (optimizer_.clip_value)
    clipped = Clip(clipped, -*optimizer_.clip_value, *optimizer_.clip_value);
  return clipped;
}

Expr OptimizerWriter::Step(const Expr& weights, const Expr& gradients, const Expr& slots,
                           const Expr& rates, const Expr& steps, std::span<const Expr> used) const {
  const Expr all = Tuple({weights, Clipped(gradients)});
  MUSTER_RETURN_IF_ERROR(all.status());
  std::vector<Expr> moved = Flatten(all[0]);
  const std::vector<Expr> clipped = Flatten(all[1]);
  std::vector<Field> next_slots;
  for (int i = 0; i < std::ssize(moved); ++i) {
    const std::optional<int> group = group_of_[i];
    if (!group) {
      next_slots.emplace_back(Expr());
      continue;
    }
    const Expr done = used.empty() ? steps : slots[i]["steps"];
    const Rule rule(optimizer_.groups[*group], rates[*group], done);
    std::vector<Field> next;
    const Expr weight = rule.Apply(optimizer_.kind, moved[i], clipped[i], slots[i], next);
    if (!used.empty()) next.emplace_back("steps", done + 1);
    moved[i] = used.empty() ? weight : Where(used[i], weight, moved[i]);
    next_slots.emplace_back(used.empty() ? Tuple(next) : Where(used[i], Tuple(next), slots[i]));
  }
  return Tuple({{"weights", Unflatten(weights_, moved)}, {"slots", Tuple(next_slots)}});
}

Expr OptimizerWriter::RateOfEach(const Expr& rates) const {
  std::vector<Expr> each;
  for (const std::optional<int>& group : group_of_) {
    each.push_back(group ? rates[*group] : Constant(0, dtype_));
  }
  return Unflatten(weights_, each);
}

Expr OptimizerWriter::EffectiveSteps(const Expr& steps) const {
  std::vector<Expr> by_group;
  for (const Group& group : optimizer_.groups) {
    by_group.push_back(Cast(EffectiveStepsOf(group, steps), dtype_));
  }
  std::vector<Expr> each;
  for (const std::optional<int>& group : group_of_) {
    each.push_back(group ? by_group[*group] : Cast(steps, dtype_));
  }
  return Unflatten(weights_, each);
}

}  // namespace muster::internal
