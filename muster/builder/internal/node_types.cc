#include "muster/builder/internal/node_types.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "muster/builder/array.h"
#include "muster/builder/gradient.h"
#include "muster/builder/math.h"
#include "muster/builder/nn.h"
#include "muster/builder/strings.h"
#include "muster/values/support/find_attr.h"
#include "muster/values/support/graph_digest.h"

namespace muster::internal {
namespace {

// Reads a node of any origin. What it lacks reads as zero or as empty, and the builder then fails,
// or writes another node.
struct NodeView {
  Expr operator[](size_t index) const {
    return index < inputs.size() ? FromWire(inputs[index]) : Expr();
  }

  std::vector<Expr> First(size_t count) const {
    std::vector<Expr> first;
    for (size_t i = 0; i < std::min(count, inputs.size()); ++i) first.push_back((*this)[i]);
    return first;
  }

  // The elements of a constant input.
  Shape Numbers(size_t index) const {
    const Tensor* const value = ConstantValue((*this)[index]);
    Shape numbers;
    if (value != nullptr && value->dtype() == DType::kInt64) return Shape(value->values<int64_t>());
    if (value != nullptr && value->dtype() == DType::kInt32) {
      numbers.assign(value->values<int32_t>().begin(), value->values<int32_t>().end());
    }
    return numbers;
  }
  std::vector<int> Axes(size_t index) const {
    const Shape numbers = Numbers(index);
    return {numbers.begin(), numbers.end()};
  }
  int Number(size_t index) const { return Axes(index).empty() ? 0 : Axes(index)[0]; }

  template <typename T>
  T Get(std::string_view name) const {
    const T* const value = FindAttr<T>(node, name);
    return value != nullptr ? *value : T();
  }
  int Item(std::string_view list, size_t index) const {
    const auto items = Get<std::vector<Attr>>(list);
    const int64_t* const item = index < items.size() ? items[index].As<int64_t>() : nullptr;
    return item != nullptr ? static_cast<int>(*item) : 0;
  }
  Extent ExtentOf(std::string_view list) const { return {Item(list, 1), Item(list, 2)}; }
  Padding padding() const {
    return Get<std::string>("padding") == "SAME" ? Padding::kSame : Padding::kValid;
  }

  const Node& node;
  std::span<const Wire> inputs;
};

using N = const NodeView&;
using Writers = std::map<std::string_view, Expr (*)(N)>;

template <Expr (*Function)(const Expr&)>
Expr Unary(N n) {
  return Function(n[0]);
}

template <Expr (*Function)(const Expr&, const Expr&)>
Expr Binary(N n) {
  return Function(n[0], n[1]);
}

template <Expr (*Function)(const Expr&, const std::vector<int>&, bool)>
Expr Reduction(N n) {
  return Function(n[0], n.Axes(1), n.Get<bool>("keep_dims"));
}

template <Expr (*Function)(const Expr&, Extent, Extent, Padding)>
Expr Pooling(N n) {
  return Function(n[0], n.ExtentOf("ksize"), n.ExtentOf("strides"), n.padding());
}

Expr Padded(N n) {
  const Shape flat = n.Numbers(1);
  std::vector<std::pair<int64_t, int64_t>> widths;
  for (size_t i = 0; i + 1 < flat.size(); i += 2) widths.emplace_back(flat[i], flat[i + 1]);
  return Pad(n[0], widths);
}

Writers ElementwiseWriters() {
  return {
      {"Abs", Unary<Abs>},
      {"Sign", Unary<Sign>},
      {"Square", Unary<Square>},
      {"Sqrt", Unary<Sqrt>},
      {"Rsqrt", Unary<Rsqrt>},
      {"Exp", Unary<Exp>},
      {"Expm1", Unary<Expm1>},
      {"Log", Unary<Log>},
      {"Log1p", Unary<Log1p>},
      {"Sin", Unary<Sin>},
      {"Cos", Unary<Cos>},
      {"Erf", Unary<Erf>},
      {"Floor", Unary<Floor>},
      {"Ceil", Unary<Ceil>},
      {"Round", Unary<Round>},
      {"IsFinite", Unary<IsFinite>},
      {"Relu", Unary<Relu>},
      {"Relu6", Unary<Relu6>},
      {"Elu", Unary<Elu>},
      {"Selu", Unary<Selu>},
      {"Sigmoid", Unary<Sigmoid>},
      {"Softplus", Unary<Softplus>},
      {"Softsign", Unary<Softsign>},
      {"Tanh", Unary<Tanh>},
      {"Softmax", Unary<Softmax>},
      {"LogSoftmax", Unary<LogSoftmax>},
      {"StopGradient", Unary<StopGradient>},
      {"ZerosLike", Unary<ZerosLike>},
      {"StringLength", Unary<StringLength>},
      {"StringLower", Unary<StringLower>},
      {"StringUpper", Unary<StringUpper>},
      {"StringStrip", Unary<StringStrip>},
      {"Pow", Binary<Pow>},
      {"Minimum", Binary<Minimum>},
      {"Maximum", Binary<Maximum>},
      {"FloorDiv", Binary<FloorDivide>},
      {"DivNoNan", Binary<DivideOrZero>},
      {"Equal", Binary<Equal>},
      {"NotEqual", Binary<NotEqual>},
      {"AddV2", [](N n) { return n[0] + n[1]; }},
      {"BiasAdd", [](N n) { return n[0] + n[1]; }},
      {"Sub", [](N n) { return n[0] - n[1]; }},
      {"Mul", [](N n) { return n[0] * n[1]; }},
      {"RealDiv", [](N n) { return n[0] / n[1]; }},
      {"FloorMod", [](N n) { return n[0] % n[1]; }},
      {"Less", [](N n) { return n[0] < n[1]; }},
      {"LessEqual", [](N n) { return n[0] <= n[1]; }},
      {"Greater", [](N n) { return n[0] > n[1]; }},
      {"GreaterEqual", [](N n) { return n[0] >= n[1]; }},
      {"LogicalAnd", [](N n) { return n[0] && n[1]; }},
      {"LogicalOr", [](N n) { return n[0] || n[1]; }},
      {"Neg", [](N n) { return -n[0]; }},
      {"LogicalNot", [](N n) { return !n[0]; }},
      {"SelectV2", [](N n) { return Where(n[0], n[1], n[2]); }},
      {"Cast", [](N n) { return Cast(n[0], n.Get<DType>("DstT")); }},
      {"LeakyRelu", [](N n) { return LeakyRelu(n[0], n.Get<float>("alpha")); }},
      {"StringToNumber", [](N n) { return StringToNumber(n[0], n.Get<DType>("out_type")); }},
      {"StringToHashBucketFast",
       [](N n) { return StringToHashBucket(n[0], n.Get<int64_t>("num_buckets")); }},
  };
}

Writers ArrayWriters() {
  return {
      {"Const",
       [](N n) {
         return n.Get<Tensor>("value").valid() ? Constant(n.Get<Tensor>("value")) : Expr();
       }},
      {"Fill", [](N n) { return Zeros(Type::Tensor(n.Get<DType>("T"), n.Numbers(0))); }},
      {"Shape", Unary<ShapeOf>},
      {"Size", Unary<ElementCount>},
      {"Range", Binary<Range>},
      {"OneHot", [](N n) { return OneHot(n[0], n.Number(1), n.Get<DType>("T")); }},
      {"RandomUniform", [](N n) { return RandomUniform(n[0], n.Get<DType>("dtype")); }},
      {"RandomStandardNormal", [](N n) { return RandomNormal(n[0], n.Get<DType>("dtype")); }},
      {"EnsureShape", [](N n) { return EnsureShape(n[0], n.Get<PartialShape>("shape")); }},
      {"Reshape", [](N n) { return Reshape(n[0], Sizes(n[1])); }},
      {"BroadcastTo", [](N n) { return BroadcastTo(n[0], Sizes(n[1])); }},
      {"Slice", [](N n) { return Slice(n[0], Sizes(n[1]), Sizes(n[2])); }},
      {"ExpandDims", [](N n) { return ExpandDims(n[0], n.Number(1)); }},
      {"Squeeze", [](N n) { return Squeeze(n[0], n.Item("squeeze_dims", 0)); }},
      {"Transpose", [](N n) { return Transpose(n[0], n.Axes(1)); }},
      {"ConcatV2",
       [](N n) {
         return Concatenate(n.First(n.inputs.size() - 1), n.Number(n.inputs.size() - 1));
       }},
      {"Pack",
       [](N n) {
         return Stack(n.First(n.inputs.size()), static_cast<int>(n.Get<int64_t>("axis")));
       }},
      {"GatherV2", [](N n) { return Gather(n[0], n[1], n.Number(2)); }},
      {"Pad", Padded},
      {"Tile", [](N n) { return Tile(n[0], n.Numbers(1)); }},
      {"Sum", Reduction<Sum>},
      {"Mean", Reduction<Mean>},
      {"Min", Reduction<Min>},
      {"Max", Reduction<Max>},
      {"All", Reduction<All>},
      {"Any", Reduction<Any>},
      {"ArgMax", [](N n) { return ArgMax(n[0], n.Number(1)); }},
      {"ArgMin", [](N n) { return ArgMin(n[0], n.Number(1)); }},
  };
}

Writers NetworkWriters() {
  return {
      {"MatMul",
       [](N n) {
         return MatMul(n[0], n[1], {n.Get<bool>("transpose_a"), n.Get<bool>("transpose_b")});
       }},
      {"BatchMatMulV2",
       [](N n) { return MatMul(n[0], n[1], {n.Get<bool>("adj_x"), n.Get<bool>("adj_y")}); }},
      {"SparseSoftmaxCrossEntropyWithLogits", Binary<SparseSoftmaxCrossEntropy>},
      {"Conv2D", [](N n) { return Conv2D(n[0], n[1], n.ExtentOf("strides"), n.padding()); }},
      {"DepthwiseConv2dNative",
       [](N n) { return DepthwiseConv2D(n[0], n[1], n.Item("strides", 1), n.padding()); }},
      {"MaxPool", Pooling<MaxPool>},
      {"AvgPool", Pooling<AveragePool>},
  };
}

// The builder writes its constant inputs anew.
bool SameInput(const Wire& a, const Wire& b) {
  if (a.key() == b.key()) return true;
  const Tensor* const left = ConstantValue(FromWire(a));
  const Tensor* const right = ConstantValue(FromWire(b));
  return left != nullptr && right != nullptr && *left == *right;
}

Digest DigestOf(const Attrs& attrs) {
  Digester digester;
  AddToDigest(attrs, digester);
  return digester.Finish();
}

}  // namespace

std::optional<Type> FindResultType(const Node& node, std::span<const Wire> inputs) {
  static const auto* const writers = [] {
    auto* const all = new Writers(ElementwiseWriters());
    all->merge(ArrayWriters());
    all->merge(NetworkWriters());
    return all;
  }();
  const auto writer = writers->find(node.op);
  if (writer == writers->end()) return std::nullopt;
  OpenBody scratch;  // A failure here is no failure of the caller's body.
  const Expr written = writer->second({node, inputs});
  if (!written.type().is_tensor()) return std::nullopt;
  const Operation& operation = *ExprState::Of(written).wire.source;
  // A constant's value is the node's own, and may be too large to hash at every Call.
  const bool same = operation.op == node.op &&
                    std::ranges::equal(operation.inputs, inputs, SameInput) &&
                    (node.op == "Const" || DigestOf(operation.attrs) == DigestOf(node.attrs));
  return same ? std::optional(operation.result) : std::nullopt;
}

}  // namespace muster::internal
