// Biases, softmax and its losses, normalisations and attention.
#include <algorithm>

#include "muster/gpu/lowering/rules.h"

namespace muster::gpu::lowering {
namespace {

using enum Function;

// The axis of the channels of images, and all their other axes.
struct Channels {
  Channels(const Call& c, Value images)
      : rank(images.rank()),
        axis(c.Get<std::string>("data_format").starts_with("NC") ? 1 : rank - 1),
        others(AxisRange(0, rank)) {
    std::erase(others, axis);
  }

  Value Spread(Value vector) const { return Along(vector, axis, rank); }

  int rank;
  int axis;
  Axes others;
};

// Along the last axis.
struct Softmax {
  explicit Softmax(Value logits)
      : shifted(logits - Reduce(kMax, logits, {-1})), sum(Sum(Exp(shifted), {-1})) {}

  Value Probabilities() const { return Exp(shifted) / sum; }
  Value Logarithms() const { return shifted - Log(sum); }

  Value shifted;  // So that no exponential overflows.
  Value sum;
};

Values CrossEntropy(const Call& c) {
  const Softmax softmax(Broadcast(c[0], c.shape(1)));
  return {Sum(c[1] * -softmax.Logarithms(), {1}), softmax.Probabilities() - c[1]};
}

Value IsLabel(Value by_class, Value labels) {
  return Equal(Positions(by_class, 1, labels.dtype()), labels);
}

void CheckLabels(const Call& c, Value labels, Value is_ignored) {
  const int64_t classes = c[0].dim(1);
  c.Check(is_ignored | ((labels >= 0) & (labels < classes)),
          Concat("a label is outside the range [0, ", classes, ")"));
}

Values SparseCrossEntropy(const Call& c) {
  const Value labels = Expand(Cast(c[1], DType::kInt64), 1);
  CheckLabels(c, labels, Filled(c.program(), DType::kBool, {}, 0));
  const Softmax softmax(c[0]);
  return {-Gather(softmax.Logarithms(), labels, 1),
          softmax.Probabilities() - Cast(IsLabel(c[0], labels), c.dtype())};
}

Value SoftmaxGradient(const Call& c) {
  const Value dy = c[0];
  const Value y = c[1];
  return c.Get<bool>("log") ? dy - Exp(y) * Sum(dy, {-1}) : y * (dy - Sum(dy * y, {-1}));
}

// What the negative log-likelihood loss and its gradient share. Each value is a column.
struct WeightedLabels {
  explicit WeightedLabels(const Call& c)
      : labels(Expand(c[1], 1)),
        is_ignored(
            Equal(labels, Constant(c.program(), Tensor::Scalar(c.Get<int64_t>("ignored_label"))))),
        weights(c[2].size() > 0 ? TakeAlong(Expand(c[2], 1), labels, 0) : c[0].Scalar(1)) {
    CheckLabels(c, labels, is_ignored);
  }

  Value labels;
  Value is_ignored;
  Value weights;
};

Values NllLoss(const Call& c) {
  const auto [labels, is_ignored, weights] = WeightedLabels(c);
  const Value terms = Select(is_ignored, 0, -Gather(c[0], labels, 1) * weights);
  const Value total_weight = Sum(Select(is_ignored, 0, weights), {0});
  const auto reduction = c.Get<std::string>("reduction");
  if (reduction == "none") return {terms, total_weight};
  return {reduction == "sum" ? Sum(terms, {0}) : Sum(terms, {0}) / total_weight, total_weight};
}

Value NllLossGradient(const Call& c) {
  const auto [labels, is_ignored, weights] = WeightedLabels(c);
  Value gradient = Along(c[4], 0, 2);
  if (c.Get<std::string>("reduction") == "mean") gradient = gradient / c[3];
  return Select(IsLabel(c[0], labels) & ~is_ignored, -gradient * weights, 0);
}

Value Variance(Value x, const Axes& axes) {
  const Value centred = x - Mean(x, axes);
  return Mean(centred * centred, axes);
}

Value InverseDeviation(const Call& c, Value variance) {
  return 1 / Sqrt(variance + c.Get("epsilon", 1e-4F));
}

Values BatchNorm(const Call& c) {
  const Value x = c[0];
  const Channels channels(c, x);
  const bool measures = c.Get("is_training", true) || x.size() == 0;
  const Value mean = measures ? Mean(x, channels.others) : channels.Spread(c[3]);
  const Value variance = measures ? Variance(x, channels.others) : channels.Spread(c[4]);
  const Value y =
      (x - mean) * (InverseDeviation(c, variance) * channels.Spread(c[1])) + channels.Spread(c[2]);
  if (!measures) return {y, mean, variance, mean, variance, x.Scalar(0)};

  const float factor = c.Get("exponential_avg_factor", 1.0F);
  const auto moved = [&](int average, Value batch) {
    return factor == 1 ? batch : (1 - factor) * channels.Spread(c[average]) + factor * batch;
  };
  const double count = static_cast<double>(x.size()) / static_cast<double>(mean.size());
  const Value unbiased = variance * (count / std::max(count - 1, 1.0));
  return {y, moved(3, mean), moved(4, unbiased), mean, variance, x.Scalar(0)};
}

Values BatchNormGradient(const Call& c) {
  const Value dy = c[0];
  const Channels channels(c, dy);
  const Value inverse = InverseDeviation(c, channels.Spread(c[4]));
  const Value normal = (c[1] - channels.Spread(c[3])) * inverse;
  Value through = dy;
  if (c.Get("is_training", true)) {
    through = dy - Mean(dy, channels.others) - normal * Mean(dy * normal, channels.others);
  }
  return {channels.Spread(c[2]) * inverse * through, Sum(dy * normal, channels.others),
          Sum(dy, channels.others), c.Filled(0, 3), c.Filled(0, 4)};
}

// [samples, positions, channels], with the channels' axis split into groups.
Value ByGroups(Value x, int64_t groups) {
  Shape shape = x.shape();
  shape.back() = groups;
  shape.push_back(x.dim(-1) / groups);
  return Reshape(x, shape);
}

Values Normalize(const Call& c) {
  const int64_t groups = c.shape(1)[1];
  const Value x = ByGroups(c[0], groups);
  const Value mean = Mean(x, {1, 3});
  const Value variance = Variance(x, {1, 3});
  const Value inverse = 1 / Sqrt(variance + c[3]);
  return {(x - mean) * inverse * ByGroups(c[1], groups) + ByGroups(c[2], groups), mean, variance,
          inverse};
}

Values NormalizeGradient(const Call& c) {
  const int64_t groups = c[3].dim(1);
  const Shape by_group = {c[3].dim(0), 1, groups, 1};
  const Value dy = ByGroups(c[0], groups);
  const Value inverse = Reshape(c[4], by_group);
  const Value normal = (ByGroups(c[1], groups) - Reshape(c[3], by_group)) * inverse;
  const Value scaled = dy * ByGroups(c[2], groups);
  return {(scaled - Mean(scaled, {1, 3}) - normal * Mean(scaled * normal, {1, 3})) * inverse,
          Sum(dy * normal, {0, 1}), Sum(dy, {0, 1})};
}

// The sum over the channels near each, for local response normalisation.
Value SumOfNeighbors(const Call& c, Value x) {
  const int64_t radius = std::min(c.Get<int64_t>("depth_radius", 5), x.dim(3));
  std::vector<AxisMap> maps = IdentityMaps(5);
  maps.pop_back();
  maps[3] = {.offset = -radius, .steps = {0, 0, 0, 1, 1}};
  Shape shape = x.shape();
  shape.push_back(2 * radius + 1);
  return Reshape(Sum(View(x, shape, maps), {4}), x.shape());
}

Value Energy(const Call& c, Value x) {
  return c.Get("bias", 1.0F) + c.Get("alpha", 1.0F) * SumOfNeighbors(c, x * x);
}

Value ResponseGradient(const Call& c) {
  const Value energy = Energy(c, c[1]);
  const float beta = c.Get("beta", 0.5F);
  const Value slope = -2 * c.Get("alpha", 1.0F) * beta * c[0] * c[2] / energy;
  return c[0] * Pow(energy, -beta) + SumOfNeighbors(c, slope) * c[1];
}

// The op's tensors are [batch, length, heads, width]. Here they are [batch, heads of keys, rows,
// width], where the rows are those of all the heads that share one head of keys.
class Attention {
 public:
  explicit Attention(const Call& c) : call_(c), key_heads_(c[1].dim(2)) {}

  Values Forward() const {
    const Value scores = Scores();
    // As in PyTorch, a row that is wholly masked gives zeros.
    const Value greatest = Reduce(kMax, scores, {-1});
    const Value shift = Select(Equal(greatest, -kInfinity), 0, greatest);
    const Value sum = Sum(Exp(scores - shift), {-1});
    const Value divisor = Select(Equal(sum, 0), 1, sum);
    return {FromRows(Product(Exp(scores - shift) / divisor, Rows(call_[2])), call_[0]),
            FromRows(shift + Log(divisor), call_[0])};
  }

  Values Backward() const {
    const Value dy = Rows(call_[7]);
    const Value probabilities = Exp(Scores() - Rows(Expand(call_[6], 3)));
    const Value mean = Sum(Rows(call_[5]) * dy, {-1});
    const Value dscores =
        probabilities * (Product(dy, SwapAxes(Rows(call_[2]), 2, 3)) - mean) * call_[4];
    return {FromRows(Product(dscores, Rows(call_[1])), call_[0]),
            FromRows(Product(SwapAxes(dscores, 2, 3), Rows(call_[0])), call_[1]),
            FromRows(Product(SwapAxes(probabilities, 2, 3), dy), call_[2])};
  }

 private:
  Value Rows(Value x) const {
    return Reshape(SwapAxes(x, 1, 2),
                   {x.dim(0), key_heads_, x.dim(2) / key_heads_ * x.dim(1), x.dim(3)});
  }

  static Value FromRows(Value rows, Value like) {
    return SwapAxes(Reshape(rows, {like.dim(0), like.dim(2), like.dim(1), rows.dim(3)}), 1, 2);
  }

  Value Scores() const {
    const Value queries = call_[0];
    const Value products = Product(Rows(queries), SwapAxes(Rows(call_[1]), 2, 3));
    const Shape by_head = {queries.dim(0), queries.dim(2), queries.dim(1), products.dim(3)};
    Value scores = Reshape(products, by_head) * call_[4] + call_[3];
    if (call_.Get<bool>("causal")) {
      scores = Select(Positions(scores, 3) <= Positions(scores, 2), scores, -kInfinity);
    }
    return Reshape(scores, products.shape());
  }

  const Call& call_;
  int64_t key_heads_;
};

}  // namespace

Rules LayerRules() {
  return {
      {"BiasAdd", [](const Call& c) { return c[0] + Channels(c, c[0]).Spread(c[1]); }},
      {"BiasAddGrad", [](const Call& c) { return Sum(c[0], Channels(c, c[0]).others); }},
      {"Softmax", [](Value x) { return Softmax(x).Probabilities(); }},
      {"LogSoftmax", [](Value x) { return Softmax(x).Logarithms(); }},
      {"TorchSoftmaxGrad", SoftmaxGradient},
      {"SoftmaxCrossEntropyWithLogits", CrossEntropy},
      {"SparseSoftmaxCrossEntropyWithLogits", SparseCrossEntropy},
      {"TorchNllLoss", NllLoss},
      {"TorchNllLossGrad", NllLossGradient},
      {"FusedBatchNormV3", BatchNorm},
      {"FusedBatchNormGradV3", BatchNormGradient},
      {"TorchNormalize", Normalize},
      {"TorchNormalizeGrad", NormalizeGradient},
      {"LRN", [](const Call& c) { return c[0] * Pow(Energy(c, c[0]), -c.Get("beta", 0.5F)); }},
      {"LRNGrad", ResponseGradient},
      {"TorchAttention", [](const Call& c) { return Attention(c).Forward(); }},
      {"TorchAttentionGrad", [](const Call& c) { return Attention(c).Backward(); }},
  };
}

}  // namespace muster::gpu::lowering
