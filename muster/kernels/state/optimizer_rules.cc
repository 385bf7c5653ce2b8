// What each optimiser does to one element of its variables. A rule's fields are the op's scalars.
#include <algorithm>
#include <cmath>
#include <complex>
#include <cstddef>
#include <utility>

#include "muster/kernels/math/vector_width.h"
#include "muster/kernels/state/optimizer.h"
#include "muster/kernels/state/state_ops.h"

namespace muster::internal {
namespace {

template <typename T>
struct GradientDescent {
  static constexpr int kVariables = 1;
  static constexpr int kScalars = 1;
  T rate;
  void operator()(RuleFlags /*flags*/, T gradient, T& weight) const { weight -= gradient * rate; }
};

template <typename T>
struct Momentum {
  static constexpr int kVariables = 2;
  static constexpr int kScalars = 2;
  T rate, momentum;
  void operator()(RuleFlags flags, T gradient, T& weight, T& velocity) const {
    velocity = velocity * momentum + gradient;
    weight -= flags.nesterov ? gradient * rate + velocity * momentum * rate : velocity * rate;
  }
};

template <typename T>
struct KerasMomentum {
  static constexpr int kVariables = 2;
  static constexpr int kScalars = 2;
  T rate, momentum;
  void operator()(RuleFlags flags, T gradient, T& weight, T& velocity) const {
    velocity = velocity * momentum - gradient * rate;
    weight += flags.nesterov ? velocity * momentum - gradient * rate : velocity;
  }
};

template <typename T>
void MoveAverage(T& average, T sample, T decay) {
  average += (sample - average) * (T(1) - decay);
}

// The same, but an infinite average stays infinite where MoveAverage makes it NaN. Each rule uses
// the form that TensorFlow's does.
template <typename T>
void BlendAverage(T& average, T sample, T decay) {
  average = average * decay + sample * (T(1) - decay);
}

template <typename T>
void UpdateRmsAverage(RuleFlags flags, T& average, T sample, T decay) {
  flags.sparse ? BlendAverage(average, sample, decay) : MoveAverage(average, sample, decay);
}

template <typename T>
struct Adam {
  static constexpr int kVariables = 3;
  static constexpr int kScalars = 6;
  T beta1_power, beta2_power, rate, beta1, beta2, epsilon;
  T step = rate * std::sqrt(T(1) - beta2_power) / (T(1) - beta1_power);
  void operator()(RuleFlags flags, T gradient, T& weight, T& mean, T& square) const {
    MoveAverage(mean, gradient, beta1);
    MoveAverage(square, gradient * gradient, beta2);
    const T direction = flags.nesterov ? gradient * (T(1) - beta1) + beta1 * mean : mean;
    weight -= direction * step / (std::sqrt(square) + epsilon);
  }
};

template <typename T>
struct Amsgrad {
  static constexpr int kVariables = 4;
  static constexpr int kScalars = 6;
  T beta1_power, beta2_power, rate, beta1, beta2, epsilon;
  T step = rate * std::sqrt(1 - beta2_power) / (1 - beta1_power);
  void operator()(RuleFlags /*flags*/, T gradient, T& weight, T& mean, T& square, T& peak) const {
    MoveAverage(mean, gradient, beta1);
    MoveAverage(square, gradient * gradient, beta2);
    peak = std::max(peak, square);
    weight -= mean * step / (std::sqrt(peak) + epsilon);
  }
};

template <typename T>
struct AdaMax {
  static constexpr int kVariables = 3;
  static constexpr int kScalars = 5;
  T beta1_power, rate, beta1, beta2, epsilon;
  void operator()(RuleFlags /*flags*/, T gradient, T& weight, T& mean, T& peak) const {
    MoveAverage(mean, gradient, beta1);
    peak = std::max(beta2 * peak, std::abs(gradient));
    weight -= rate / (1 - beta1_power) * (mean / (peak + epsilon));
  }
};

template <typename T>
struct Adagrad {
  static constexpr int kVariables = 2;
  static constexpr int kScalars = 2;
  T rate, epsilon;
  void operator()(RuleFlags flags, T gradient, T& weight, T& squares) const {
    if (flags.update_slots) squares += gradient * gradient;
    weight -= gradient * rate / (std::sqrt(squares) + epsilon);
  }
};

template <typename T>
struct PlainAdagrad {
  static constexpr int kVariables = 2;
  static constexpr int kScalars = 1;
  T rate;
  void operator()(RuleFlags flags, T gradient, T& weight, T& squares) const {
    Adagrad<T>{rate, T(0)}(flags, gradient, weight, squares);
  }
};

// Moves `x` towards zero by `amount`, and no further.
template <typename T>
T Shrink(T x, T amount) {
  return amount > 0 ? std::copysign(std::max(std::abs(x) - amount, T(0)), x) : x;
}

template <typename T>
struct ProximalDescent {
  static constexpr int kVariables = 1;
  static constexpr int kScalars = 3;
  T rate, l1, l2;
  void operator()(RuleFlags /*flags*/, T gradient, T& weight) const {
    weight = Shrink(weight - gradient * rate, rate * l1) / (1 + l2 * rate);
  }
};

template <typename T>
struct ProximalAdagrad {
  static constexpr int kVariables = 2;
  static constexpr int kScalars = 3;
  T rate, l1, l2;
  void operator()(RuleFlags flags, T gradient, T& weight, T& squares) const {
    squares += gradient * gradient;
    ProximalDescent<T>{rate / std::sqrt(squares), l1, l2}(flags, gradient, weight);
  }
};

template <typename T>
struct DualAveraging {
  static constexpr int kVariables = 3;
  static constexpr int kScalars = 4;
  T rate, l1, l2, step;
  void operator()(RuleFlags /*flags*/, T gradient, T& weight, T& sum, T& squares) const {
    sum += gradient;
    squares += gradient * gradient;
    weight = -rate * Shrink(sum, l1 * step) / (l2 * step * rate + std::sqrt(squares));
  }
};

template <typename T>
struct Adadelta {
  static constexpr int kVariables = 3;
  static constexpr int kScalars = 3;
  T rate, decay, epsilon;
  void operator()(RuleFlags /*flags*/, T gradient, T& weight, T& square, T& step_square) const {
    BlendAverage(square, gradient * gradient, decay);
    const T step = std::sqrt(step_square + epsilon) / std::sqrt(square + epsilon) * gradient;
    weight -= step * rate;
    BlendAverage(step_square, step * step, decay);
  }
};

template <typename T>
struct RmsProp {
  static constexpr int kVariables = 3;
  static constexpr int kScalars = 4;
  T rate, decay, momentum, epsilon;
  void operator()(RuleFlags flags, T gradient, T& weight, T& square, T& velocity) const {
    UpdateRmsAverage(flags, square, gradient * gradient, decay);
    velocity = velocity * momentum + gradient * rate / std::sqrt(square + epsilon);
    weight -= velocity;
  }
};

template <typename T>
struct CenteredRmsProp {
  static constexpr int kVariables = 4;
  static constexpr int kScalars = 4;
  T rate, decay, momentum, epsilon;
  void operator()(RuleFlags flags, T gradient, T& weight, T& mean, T& square, T& velocity) const {
    UpdateRmsAverage(flags, square, gradient * gradient, decay);
    UpdateRmsAverage(flags, mean, gradient, decay);
    velocity = velocity * momentum + gradient * rate / std::sqrt(square - mean * mean + epsilon);
    weight -= velocity;
  }
};

// Follow the regularised leader, by McMahan and others (2013).
template <typename T>
struct Ftrl {
  static constexpr int kVariables = 3;
  static constexpr int kScalars = 4;
  T rate, l1, l2, power;
  void operator()(RuleFlags flags, T gradient, T& weight, T& squares, T& linear, T pull = 0) const {
    const T scale = flags.linear_times_rate ? rate : 1;
    const T divisor = flags.linear_times_rate ? 1 : rate;
    const T before = std::pow(squares, -power);
    squares += gradient * gradient;
    const T after = std::pow(squares, -power);
    linear += (gradient + pull) * scale - (after - before) / divisor * weight;
    const T bound = l1 * scale;
    const T excess = std::max(std::min(linear, bound), -bound) - linear;
    // Of TensorFlow's two ops, only the sparse one lets NaN reach the weight.
    const bool moves = flags.sparse || std::abs(linear) > bound;
    weight = moves ? excess / (after / divisor + 2 * l2 * scale) : 0;
  }
};

template <typename T>
struct ShrinkingFtrl {
  static constexpr int kVariables = 3;
  static constexpr int kScalars = 5;
  T rate, l1, l2, shrinkage, power;
  void operator()(RuleFlags flags, T gradient, T& weight, T& squares, T& linear) const {
    Ftrl<T>{rate, l1, l2, power}(flags, gradient, weight, squares, linear, 2 * shrinkage * weight);
  }
};

template <typename Rule, typename T, size_t... kVariable, size_t... kScalar>
void UpdateEach(const RuleOperands& operands, std::index_sequence<kVariable...> /*variables*/,
                std::index_sequence<kScalar...> /*scalars*/) {
  const Rule rule = {*static_cast<const T*>(operands.scalars[kScalar])...};
  const std::array variables = {static_cast<T*>(operands.variables[kVariable])...};
  const auto* const gradient = static_cast<const T*>(operands.gradient);
  const RuleFlags flags = operands.flags;
  const int64_t count = operands.count;
  MUSTER_INDEPENDENT_ITERATIONS
  for (int64_t i = 0; i < count; ++i) rule(flags, gradient[i], variables[kVariable][i]...);
}

template <template <typename> class Rule, typename T>
void Loop(const RuleOperands& operands) {
  UpdateEach<Rule<T>, T>(operands, std::make_index_sequence<Rule<T>::kVariables>(),
                         std::make_index_sequence<Rule<T>::kScalars>());
}

template <template <typename> class Rule>
OptimizerRule ForFloats() {
  OptimizerRule rule = {.num_variables = Rule<float>::kVariables};
  rule.loops[DType::kFloat32] = Widest<Loop<Rule, float>>();
  rule.loops[DType::kFloat64] = Loop<Rule, double>;
  return rule;
}

template <template <typename> class Rule>
OptimizerRule ForFloatsAndComplexes() {
  OptimizerRule rule = ForFloats<Rule>();
  rule.loops[DType::kComplex128] = Loop<Rule, std::complex<double>>;
  return rule;
}

// Adds the op, and its twin that updates only some rows.
void AddDenseAndSparse(OpTable& ops, std::string_view name, std::string_view before_indices,
                       std::string_view after_indices, const OptimizerRule& rule) {
  AddOptimizerOp(ops, Concat("Apply", name), Concat(before_indices, after_indices), rule);
  AddOptimizerOp(ops, Concat("SparseApply", name),
                 Concat(before_indices, ", indices", after_indices), rule);
}

}  // namespace

void AddOptimizerOps(OpTable& ops) {
  AddOptimizerOp(ops, "ApplyGradientDescent", "var, alpha, grad",
                 ForFloatsAndComplexes<GradientDescent>());
  AddOptimizerOp(ops, "ApplyAdam",
                 "var, m, v, beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad",
                 ForFloatsAndComplexes<Adam>());
  AddOptimizerOp(ops, "ApplyAdamWithAmsgrad",
                 "var, m, v, vhat, beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad",
                 ForFloats<Amsgrad>());
  AddOptimizerOp(ops, "ApplyAdaMax", "var, m, v, beta1_power, lr, beta1, beta2, epsilon, grad",
                 ForFloats<AdaMax>());
  AddDenseAndSparse(ops, "Momentum", "var, accum, lr, grad", ", momentum",
                    ForFloatsAndComplexes<Momentum>());
  AddDenseAndSparse(ops, "KerasMomentum", "var, accum, lr, grad", ", momentum",
                    ForFloatsAndComplexes<KerasMomentum>());
  AddDenseAndSparse(ops, "Adagrad", "var, accum, lr, grad", "",
                    ForFloatsAndComplexes<PlainAdagrad>());
  AddDenseAndSparse(ops, "AdagradDA",
                    "var, gradient_accumulator, gradient_squared_accumulator, grad",
                    ", lr, l1, l2, global_step", ForFloats<DualAveraging>());
  AddDenseAndSparse(ops, "ProximalGradientDescent", "var, alpha, l1, l2, grad", "",
                    ForFloats<ProximalDescent>());
  AddDenseAndSparse(ops, "ProximalAdagrad", "var, accum, lr, l1, l2, grad", "",
                    ForFloats<ProximalAdagrad>());
  AddDenseAndSparse(ops, "AdagradV2", "var, accum, lr, epsilon, grad", "",
                    ForFloatsAndComplexes<Adagrad>());
  AddDenseAndSparse(ops, "Adadelta", "var, accum, accum_update, lr, rho, epsilon, grad", "",
                    ForFloatsAndComplexes<Adadelta>());
  AddDenseAndSparse(ops, "RMSProp", "var, ms, mom, lr, rho, momentum, epsilon, grad", "",
                    ForFloatsAndComplexes<RmsProp>());
  AddDenseAndSparse(ops, "CenteredRMSProp", "var, mg, ms, mom, lr, rho, momentum, epsilon, grad",
                    "", ForFloatsAndComplexes<CenteredRmsProp>());
  AddDenseAndSparse(ops, "Ftrl", "var, accum, linear, grad", ", lr, l1, l2, lr_power",
                    ForFloats<Ftrl>());
  AddDenseAndSparse(ops, "FtrlV2", "var, accum, linear, grad",
                    ", lr, l1, l2, l2_shrinkage, lr_power", ForFloats<ShrinkingFtrl>());
}

}  // namespace muster::internal
