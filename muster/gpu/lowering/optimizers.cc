// TensorFlow's ops that update variables. Each gives the variables' new values.
#include <utility>

#include "muster/gpu/lowering/rules.h"

namespace muster::gpu::lowering {
namespace {

// The operands of one update. For a sparse op, the variables are the rows that its indices name.
struct Update {
  template <size_t kCount>
  auto Variables() const {
    return First(variables, std::make_index_sequence<kCount>());
  }
  template <size_t kCount>
  auto Scalars() const {
    return First(scalars, std::make_index_sequence<kCount>());
  }
  template <size_t... kIndex>
  static auto First(const Values& values, std::index_sequence<kIndex...> /*indices*/) {
    return std::array{values[kIndex]...};
  }

  bool Flag(std::string_view attr, bool fallback = false) const { return call.Get(attr, fallback); }

  const Call& call;
  bool sparse;
  Value gradient;
  Values variables;
  Values scalars;  // In the order of the op's inputs.
};

// The CPU updates a row again each time that an index names it. Keras merges such rows first.
void CheckDistinct(const Call& c, Value rows, int64_t limit) {
  const Value zeros = Filled(c.program(), DType::kInt32, {limit}, 0);
  const Value ones = Filled(c.program(), DType::kInt32, rows.shape(), 1);
  c.Check(ScatterRows(Function::kAdd, zeros, rows, ones) <= 1,
          "an index is repeated, which a sparse update on a device does not allow");
}

// The op's variables come first. Its gradient is input `kGradient`, which a sparse op follows with
// its indices. All other inputs are scalars.
template <Values (*kRule)(const Update&), int kGradient>
Values Optimize(const Call& c) {
  const auto count = static_cast<int>(c.node().variable_inputs.size());
  const bool sparse = c.op().starts_with("ResourceSparse");
  Update update = {c, sparse, c[kGradient], c.Inputs(0, count), c.Inputs(count, kGradient)};
  for (const Value scalar : c.Inputs(kGradient + (sparse ? 2 : 1), c.num_inputs())) {
    update.scalars.push_back(Cast(scalar, c.dtype()));
  }
  if (!sparse) return kRule(update);

  const Value rows = CheckedIndices(c, c[kGradient + 1], c.shape()[0]);
  CheckDistinct(c, rows, c.shape()[0]);
  for (Value& variable : update.variables) variable = TakeAlong(variable, rows, 0);
  Values updated = kRule(update);
  for (int i = 0; i < count; ++i) updated[i] = ScatterRows(std::nullopt, c[i], rows, updated[i]);
  return updated;
}

// These two differ only where the average is infinite. Each rule uses the form that the CPU's does.
Value Moved(Value average, Value sample, Value decay) {
  return average + (sample - average) * (1 - decay);
}
Value Blended(Value average, Value sample, Value decay) {
  return average * decay + sample * (1 - decay);
}

// Moves `x` towards zero by `amount`, and no further.
Value Shrunk(Value x, Value amount) {
  const Value size = Max(Abs(x) - amount, 0);
  return Select(amount > 0, Select(x < 0, -size, size), x);
}

Values GradientDescent(const Update& u) { return {u.variables[0] - u.gradient * u.scalars[0]}; }

Values Momentum(const Update& u) {
  const auto [rate, momentum] = u.Scalars<2>();
  const Value velocity = u.variables[1] * momentum + u.gradient;
  const Value step =
      u.Flag("use_nesterov") ? u.gradient * rate + velocity * momentum * rate : velocity * rate;
  return {u.variables[0] - step, velocity};
}

Values KerasMomentum(const Update& u) {
  const auto [rate, momentum] = u.Scalars<2>();
  const Value velocity = u.variables[1] * momentum - u.gradient * rate;
  const Value step = u.Flag("use_nesterov") ? velocity * momentum - u.gradient * rate : velocity;
  return {u.variables[0] + step, velocity};
}

// With a fourth variable, the peak of the average square, it is AMSGrad.
Values Adam(const Update& u) {
  const auto [beta1_power, beta2_power, rate, beta1, beta2, epsilon] = u.Scalars<6>();
  Values next = u.variables;
  next[1] = Moved(next[1], u.gradient, beta1);
  next[2] = Moved(next[2], u.gradient * u.gradient, beta2);
  if (next.size() > 3) next[3] = Select(next[3] < next[2], next[2], next[3]);
  const Value direction =
      u.Flag("use_nesterov") ? u.gradient * (1 - beta1) + beta1 * next[1] : next[1];
  const Value step = rate * Sqrt(1 - beta2_power) / (1 - beta1_power);
  next[0] = next[0] - direction * step / (Sqrt(next.back()) + epsilon);
  return next;
}

Values AdaMax(const Update& u) {
  const auto [beta1_power, rate, beta1, beta2, epsilon] = u.Scalars<5>();
  const Value mean = Moved(u.variables[1], u.gradient, beta1);
  const Value decayed = beta2 * u.variables[2];
  const Value peak = Select(decayed < Abs(u.gradient), Abs(u.gradient), decayed);
  return {u.variables[0] - rate / (1 - beta1_power) * (mean / (peak + epsilon)), mean, peak};
}

// The second version has an epsilon.
Values Adagrad(const Update& u) {
  Value squares = u.variables[1];
  if (u.Flag("update_slots", true)) squares = squares + u.gradient * u.gradient;
  const Value root = u.scalars.size() > 1 ? Sqrt(squares) + u.scalars[1] : Sqrt(squares);
  return {u.variables[0] - u.gradient * u.scalars[0] / root, squares};
}

// With a second variable, the sum of squares, it is the proximal form of Adagrad.
Values Proximal(const Update& u) {
  auto [rate, l1, l2] = u.Scalars<3>();
  Values next = u.variables;
  if (next.size() > 1) {
    next[1] = next[1] + u.gradient * u.gradient;
    rate = rate / Sqrt(next[1]);
  }
  next[0] = Shrunk(next[0] - u.gradient * rate, rate * l1) / (1 + l2 * rate);
  return next;
}

Values DualAveraging(const Update& u) {
  const auto [rate, l1, l2, step] = u.Scalars<4>();
  const Value sum = u.variables[1] + u.gradient;
  const Value squares = u.variables[2] + u.gradient * u.gradient;
  return {-rate * Shrunk(sum, l1 * step) / (l2 * step * rate + Sqrt(squares)), sum, squares};
}

Values Adadelta(const Update& u) {
  const auto [rate, decay, epsilon] = u.Scalars<3>();
  const auto [weight, old_square, step_square] = u.Variables<3>();
  const Value square = Blended(old_square, u.gradient * u.gradient, decay);
  const Value step = Sqrt(step_square + epsilon) / Sqrt(square + epsilon) * u.gradient;
  return {weight - step * rate, square, Blended(step_square, step * step, decay)};
}

// The variables are the weight, the mean if it is centred, the square, and the velocity.
Values RmsProp(const Update& u) {
  const auto [rate, decay, momentum, epsilon] = u.Scalars<4>();
  const auto average = u.sparse ? Blended : Moved;
  Values next = u.variables;
  Value& square = next[next.size() - 2];
  square = average(square, u.gradient * u.gradient, decay);
  Value spread = square;
  if (next.size() > 3) {
    next[1] = average(next[1], u.gradient, decay);
    spread = square - next[1] * next[1];
  }
  next.back() = next.back() * momentum + u.gradient * rate / Sqrt(spread + epsilon);
  next[0] = next[0] - next.back();
  return next;
}

// The second version has a shrinkage before the power.
Values Ftrl(const Update& u) {
  const auto [rate, l1, l2] = u.Scalars<3>();
  const auto [weight, old_squares, old_linear] = u.Variables<3>();
  const bool times_rate = u.Flag("multiply_linear_by_lr");
  const Value scale = times_rate ? rate : rate.Scalar(1);
  const Value divisor = times_rate ? rate.Scalar(1) : rate;
  const Value pulled = u.scalars.size() > 4 ? u.gradient + 2 * u.scalars[3] * weight : u.gradient;
  const Value squares = old_squares + u.gradient * u.gradient;
  const Value after = Pow(squares, -u.scalars.back());
  const Value growth = after - Pow(old_squares, -u.scalars.back());
  const Value linear = old_linear + (pulled * scale - growth / divisor * weight);
  const Value bound = l1 * scale;
  const Value next =
      (Max(Min(linear, bound), -bound) - linear) / (after / divisor + 2 * l2 * scale);
  return {u.sparse ? next : Select(Abs(linear) > bound, next, 0), squares, linear};
}

}  // namespace

Rules OptimizerRules() {
  return {
      {"ResourceApplyGradientDescent", Optimize<GradientDescent, 2>},
      {"ResourceApplyMomentum ResourceSparseApplyMomentum", Optimize<Momentum, 3>},
      {"ResourceApplyKerasMomentum ResourceSparseApplyKerasMomentum", Optimize<KerasMomentum, 3>},
      {"ResourceApplyAdam", Optimize<Adam, 9>},
      {"ResourceApplyAdamWithAmsgrad", Optimize<Adam, 10>},
      {"ResourceApplyAdaMax", Optimize<AdaMax, 8>},
      {"ResourceApplyAdagrad ResourceSparseApplyAdagrad", Optimize<Adagrad, 3>},
      {"ResourceApplyAdagradV2 ResourceSparseApplyAdagradV2", Optimize<Adagrad, 4>},
      {"ResourceApplyAdagradDA ResourceSparseApplyAdagradDA", Optimize<DualAveraging, 3>},
      {"ResourceApplyProximalGradientDescent ResourceSparseApplyProximalGradientDescent",
       Optimize<Proximal, 4>},
      {"ResourceApplyProximalAdagrad ResourceSparseApplyProximalAdagrad", Optimize<Proximal, 5>},
      {"ResourceApplyAdadelta ResourceSparseApplyAdadelta", Optimize<Adadelta, 6>},
      {"ResourceApplyRMSProp ResourceSparseApplyRMSProp", Optimize<RmsProp, 7>},
      {"ResourceApplyCenteredRMSProp ResourceSparseApplyCenteredRMSProp", Optimize<RmsProp, 8>},
      {"ResourceApplyFtrl ResourceSparseApplyFtrl ResourceApplyFtrlV2 ResourceSparseApplyFtrlV2",
       Optimize<Ftrl, 3>},
  };
}

}  // namespace muster::gpu::lowering
