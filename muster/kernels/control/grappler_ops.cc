// The ops that Grappler fuses in a client's graph, depending on its devices and its processor. They
// are taken apart at load, and Muster then fuses what it can.
#include <algorithm>
#include <array>
#include <numbers>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/control/control_ops.h"
#include "muster/kernels/control/expansion.h"
#include "muster/kernels/math/elementwise.h"

namespace muster::internal {
namespace {

using Names = std::vector<std::string>;

Port Gelu(Expansion& e, Port x, bool exact) {
  const auto times = [&](Port a, double b) { return e.Op("Mul", {a, e.Number(b)}); };
  Port gate;
  if (exact) {
    gate = e.Op("Erf", {times(x, 1 / std::numbers::sqrt2)});
  } else {
    const Port cubic = e.Op("AddV2", {x, times(e.Op("Pow", {x, e.Number(3)}), 0.044715)});
    gate = e.Op("Tanh", {times(cubic, std::numbers::sqrt2 * std::numbers::inv_sqrtpi)});
  }
  return e.Op("Mul", {times(x, 0.5), e.Op("AddV2", {gate, e.Number(1)})});
}

constexpr int kBatchNormOutputs = 6;

Port BatchNorm(Expansion& e, Port x, Attrs attrs) {
  return e.Op("FusedBatchNormV3", {x, e.Take(), e.Take(), e.Take(), e.Take()}, std::move(attrs),
              kBatchNormOutputs);
}

bool IsPlainActivation(std::string_view step) {
  return step == "Relu" || step == "Relu6" || step == "Elu" || step == "Sigmoid";
}

Port Step(Expansion& e, Port x, const std::string& step) {
  if (step == "BiasAdd") return e.Op(step, {x, e.Take()});
  if (step == "Add" || step == "Mul") return e.Op(step == "Add" ? "AddV2" : step, {x, e.Take()});
  if (step == "FusedBatchNorm") return BatchNorm(e, x, {{"is_training", false}});
  if (IsPlainActivation(step) || step == "Tanh" || step == "Identity") return e.Op(step, {x});
  if (step == "LeakyRelu") return e.Op(step, {x}, {{"alpha", e.Setting("leakyrelu_alpha", 0.2F)}});
  if (step == "GeluExact" || step == "GeluApproximate") return Gelu(e, x, step == "GeluExact");
  if (step == "_MklSwish") return e.Op("Mul", {x, e.Op("Sigmoid", {x})});
  if (step == "Mish") return e.Op("Mul", {x, e.Op("Tanh", {e.Op("Softplus", {x})})});
  e.Fail(Unimplemented("cannot fuse ", Quote(step)));
  return x;
}

Port Steps(Expansion& e, Port x) {
  for (const std::string& step : ListAttr<std::string>(e.original(), "fused_ops"))
    x = Step(e, x, step);
  return x;
}

Port Product(Expansion& e, std::string op) {
  Port x = e.start();
  if (const auto pads = ListAttr<int64_t>(e.original(), "padding_list"); !pads.empty()) {
    x = e.Op("Pad",
             {x, e.Constant(Tensor::Vector<int64_t>(pads).Reshaped({std::ssize(pads) / 2, 2}))});
  }
  return Steps(e, e.Op(std::move(op), {x, e.Take()}, {{"fused_ops", Attr()}}));
}

// The scale and the offset are the next inputs, and are given the shape `channels`.
Port Normalize(Expansion& e, std::span<const int64_t> axes, std::span<const int64_t> channels,
               float default_epsilon) {
  const Port along = e.Constant(Tensor::Vector(axes));
  const Port shape = e.Constant(Tensor::Vector(channels));
  const auto mean = [&](Port x) { return e.Op("Mean", {x, along}, {{"keep_dims", true}}); };
  const auto factor = [&] { return e.Op("Reshape", {e.Take(), shape}); };
  const Port centred = e.Op("Sub", {e.start(), mean(e.start())});
  const Port epsilon = e.Number(e.Setting("epsilon", default_epsilon));
  const Port inverse = e.Op("Rsqrt", {e.Op("AddV2", {mean(e.Op("Square", {centred})), epsilon})});
  const Port scaled = e.Op("Mul", {e.Op("Mul", {centred, inverse}), factor()});
  return e.Op("AddV2", {scaled, factor()});
}

using Outputs = std::vector<Port>;

Outputs LayerNorm(Expansion& e) {
  const std::vector<int64_t> last = {-1};
  return {Normalize(e, last, last, 1e-3F)};
}

Outputs InstanceNorm(Expansion& e) {
  const auto axes = ListAttr<int64_t>(e.original(), "reduction_axes");
  const bool channels_first = std::ranges::count(axes, 1) == 0;
  std::vector<int64_t> channels(channels_first ? 1 + axes.size() : 1, 1);
  channels[0] = -1;
  return {Steps(e, Normalize(e, axes, channels, 1e-4F))};
}

Outputs ActivatedBatchNorm(Expansion& e) {
  const int normalized = BatchNorm(e, e.start(), {}).node;
  Outputs outputs;
  for (int i = 0; i < kBatchNormOutputs; ++i) outputs.push_back({normalized, i});
  const auto* const sides = FindAttr<int64_t>(e.original(), "num_side_inputs");
  if (sides != nullptr && *sides > 0) outputs[0] = Step(e, outputs[0], "Add");
  const auto* const activation = FindAttr<std::string>(e.original(), "activation_mode");
  if (activation != nullptr) outputs[0] = Step(e, outputs[0], *activation);
  return outputs;
}

Outputs Composition(Expansion& e) {
  Port x = e.start();
  for (const std::string& op : ListAttr<std::string>(e.original(), "op_names")) {
    const bool known = FindUnaryOp(op) != nullptr || op == "Selu";
    x = known ? e.Op(op, {x}) : Step(e, x, op);
  }
  return {x};
}

Outputs HashedNumbers(Expansion& e) {
  return {e.Op("StringToHashBucketFast", {e.Op("AsString", {e.start()})})};
}

struct Recipe {
  std::string_view op;
  std::string_view signature;  // Empty if the op has a kernel too, for its usual steps.
  Outputs (*expand)(Expansion&);
};

constexpr std::string_view kConvolution = "input, filter, args* -> output";
constexpr std::string_view kActivation = "features -> activations";
constexpr auto kRecipes = std::to_array<Recipe>({
    {"_FusedMatMul", "", [](Expansion& e) { return Outputs{Product(e, "MatMul")}; }},
    {"_FusedConv2D", "", [](Expansion& e) { return Outputs{Product(e, "Conv2D")}; }},
    {"_FusedConv3D", kConvolution, [](Expansion& e) { return Outputs{Product(e, "Conv3D")}; }},
    {"_FusedDepthwiseConv2dNative", kConvolution,
     [](Expansion& e) { return Outputs{Product(e, "DepthwiseConv2dNative")}; }},
    {"_MklFusedBatchMatMulV2", "x, y, args* -> output",
     [](Expansion& e) { return Outputs{Product(e, "BatchMatMulV2")}; }},
    {"_MklSwish", kActivation,
     [](Expansion& e) { return Outputs{Step(e, e.start(), "_MklSwish")}; }},
    {"_MklFusedMish", kActivation,
     [](Expansion& e) { return Outputs{Step(e, e.start(), "Mish")}; }},
    {"_MklLayerNorm", "x, scale, offset -> y", LayerNorm},
    {"_MklFusedInstanceNorm", "x, gamma, beta -> y", InstanceNorm},
    {"_FusedBatchNormEx",
     "x, scale, offset, mean, variance, side_input* -> y, batch_mean, batch_variance, "
     "reserve_space_1, reserve_space_2, reserve_space_3",
     ActivatedBatchNorm},
    {"_UnaryOpsComposition", "x -> y", Composition},
    {"_TensorToHashBucketFast", "input -> output", HashedNumbers},
});

// A bias or a normalisation, and then perhaps a simple activation.
bool HasUsualSteps(const FlowNode& node) {
  const Names steps = ListAttr<std::string>(node, "fused_ops");
  return steps.size() < 2 ||
         (steps.size() == 2 && (IsPlainActivation(steps[1]) || steps[1] == "LeakyRelu"));
}

// Whether the fused kernel would do the work of an op that the user has replaced.
bool HidesReplacedOp(const FlowGraph& graph, const FlowNode& node) {
  const std::string product = node.op.substr(std::string_view("_Fused").size());
  return graph.is_replaced(product) ||
         std::ranges::any_of(ListAttr<std::string>(node, "fused_ops"), graph.is_replaced);
}

absl::Status Unfuse(FlowGraph& graph) {
  const size_t original_count = graph.nodes.size();
  for (size_t index = 0; index < original_count; ++index) {
    if (!graph.nodes[index].op.starts_with('_')) continue;
    const auto* const recipe = std::ranges::find(kRecipes, graph.nodes[index].op, &Recipe::op);
    if (recipe == kRecipes.end()) continue;
    const FlowNode& node = graph.nodes[index];
    if (graph.is_replaced(node.op)) continue;
    if (recipe->signature.empty() && HasUsualSteps(node) && !HidesReplacedOp(graph, node)) continue;
    Expansion expansion(graph, index);
    MUSTER_RETURN_IF_ERROR(expansion.Finish(recipe->expand(expansion)));
  }
  return graph.nodes.size() == original_count ? absl::OkStatus() : graph.Tidy();
}

}  // namespace

void AddGrapplerOps(OpTable& ops) {
  const KernelFactory never_loaded = [](NodeInfo& node) -> absl::StatusOr<Kernel> {
    return Unimplemented(node.op(), " was not taken apart");
  };
  for (const Recipe& recipe : kRecipes) {
    if (!recipe.signature.empty()) ops.Add(std::string(recipe.op), recipe.signature, never_loaded);
  }
  AddLowering(ops, Unfuse);
}

}  // namespace muster::internal
