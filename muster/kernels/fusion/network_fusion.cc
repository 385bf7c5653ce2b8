#include "muster/kernels/fusion/network_fusion.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "muster/engine/support/flow_graph.h"
#include "muster/kernels/nn/nn_ops.h"
#include "muster/kernels/support/plain_products.h"
#include "muster/kernels/torch/torch_ops.h"

namespace muster::internal {
namespace {

constexpr std::string_view kPlainAttr = "_plain";
constexpr std::string_view kFilterGradientOp = "Conv2DBackpropFilter";

// Whether the attribute has this value, or is absent and so may have it.
template <typename T>
bool MayBe(const FlowNode& node, std::string_view attr, const T& value) {
  const auto found = node.attrs.find(attr);
  if (found == node.attrs.end()) return true;
  const T* const actual = found->second.As<T>();
  return actual != nullptr && *actual == value;
}

// False if the attribute is absent, and nothing if it is no bool.
std::optional<bool> FlagOf(const FlowNode& node, std::string_view attr) {
  if (MayBe(node, attr, false)) return false;
  if (MayBe(node, attr, true)) return true;
  return std::nullopt;
}

// `rate * product`, or the product alone. That is a MatMul, or the gradient of a filter.
struct ScaledProduct {
  int product;
  std::optional<int> multiply;
  std::optional<Port> rate;
};

// Visits nodes in order. A fused node takes the place of the last of those that it replaces, and
// may be fused again. Nothing then refers to the others, so Tidy drops them.
class NetworkFuser {
 public:
  explicit NetworkFuser(FlowGraph& graph) : nodes_(graph.nodes), uses_(graph.nodes.size()) {
    for (const FlowNode& node : nodes_) {
      for (const Port& input : node.inputs) ++uses_[input.node];
      for (const int source : node.after) ++uses_[source];
    }
    for (const Port& result : graph.results) ++uses_[result.node];
    for (const int effect : graph.effects) ++uses_[effect];
  }

  void Run() {
    for (FlowNode& node : nodes_) {
      if (!MayBe(node, "T", DType::kFloat32) || !MayBe(node, "dtype", DType::kFloat32)) continue;
      const std::string op = node.op;
      if (op == "Transpose") FuseTranspose(node);
      if (op == "BiasAdd") FuseBias(node);
      if (op == "Relu") FuseRelu(node);
      if (op == "ReluGrad") FuseReluGrad(node);
      if (op == "Sub" || op == "Add" || op == "AddV2") FuseUpdate(node);
      if (op == "AddN" && node.inputs.size() == 2) FuseUpdate(node);
      if (op == "AssignVariableOp") FuseAssignment(node);
      if (op == "AssignAddVariableOp" || op == "AssignSubVariableOp") FuseAccumulation(node);
      if (op == "ResourceApplyGradientDescent") FuseDescent(node);
    }
  }

 private:
  // The node that makes this input of `reader`, if it runs `op` and nothing else uses it.
  std::optional<int> SoleSource(const FlowNode& reader, int input, std::string_view op) const {
    const int source = reader.inputs[input].node;
    if (nodes_[source].op != op || nodes_[source].attrs.contains(kPlainAttr)) return std::nullopt;
    if (uses_[source] != 1 + std::ranges::count(reader.after, source)) return std::nullopt;
    return source;
  }

  // Gives `node` the control edges of a node that it replaces.
  void Absorb(FlowNode& node, int replaced) const {
    std::erase(node.after, replaced);
    node.after.insert(node.after.end(), nodes_[replaced].after.begin(),
                      nodes_[replaced].after.end());
  }

  // Makes `node` do what `source` did, under another op.
  void TakeOver(FlowNode& node, int source, std::string_view op) const {
    Absorb(node, source);
    node.name = nodes_[source].name;
    node.op = op;
    node.attrs = nodes_[source].attrs;
    node.inputs = nodes_[source].inputs;
  }

  // The transpose of a product is the product of the transposes, in the other order. Autograd gives
  // the gradient of a linear layer's weights that way, and an update fuses only with a bare
  // product.
  void FuseTranspose(FlowNode& node) const {
    const std::optional<int> product = SoleSource(node, 0, "MatMul");
    const Tensor* const order = nodes_[node.inputs[1].node].constant();
    if (!product || order == nullptr ||
        (*order != Tensor::Vector<int32_t>({1, 0}) && *order != Tensor::Vector<int64_t>({1, 0}))) {
      return;
    }
    const std::optional<bool> transpose_a = FlagOf(nodes_[*product], "transpose_a");
    const std::optional<bool> transpose_b = FlagOf(nodes_[*product], "transpose_b");
    if (!transpose_a || !transpose_b || !nodes_[node.inputs[1].node].after.empty()) return;
    TakeOver(node, *product, "MatMul");
    std::swap(node.inputs[0], node.inputs[1]);
    node.attrs["transpose_a"] = !*transpose_b;
    node.attrs["transpose_b"] = !*transpose_a;
  }

  void FuseBias(FlowNode& node) const {
    // TensorFlow's fused ops take floats only, so the dtype must be declared.
    if (!node.attrs.contains("T") || !MayBe<std::string>(node, "data_format", "NHWC")) return;
    for (const std::string_view op : {"MatMul", "Conv2D"}) {
      if (const std::optional<int> product = SoleSource(node, 0, op)) {
        const Port bias = node.inputs[1];
        TakeOver(node, *product, Concat("_Fused", op));
        node.inputs.push_back(bias);
        node.attrs["fused_ops"] = std::vector<Attr>{"BiasAdd"};
        return;
      }
    }
  }

  void FuseRelu(FlowNode& node) const {
    for (const std::string_view op : {"_FusedMatMul", "_FusedConv2D"}) {
      const std::optional<int> product = SoleSource(node, 0, op);
      if (!product) continue;
      const Attrs& attrs = nodes_[*product].attrs;
      const auto found = attrs.find("fused_ops");
      const auto* steps = found != attrs.end() ? found->second.As<std::vector<Attr>>() : nullptr;
      if (steps == nullptr || steps->size() != 1) return;
      TakeOver(node, *product, op);
      node.attrs["fused_ops"] = std::vector<Attr>{steps->front(), "Relu"};
      return;
    }
  }

  void FuseReluGrad(FlowNode& node) const {
    // The two kinds of ReluGrad differ for a gradient that is not finite. Each has its own pooling.
    const bool is_torch = FlagOf(node, kOffIsZeroAttr).value_or(false);
    const std::optional<int> pooling =
        SoleSource(node, 0, is_torch ? kTorchMaxPoolGradOp : "MaxPoolGrad");
    if (!pooling || nodes_[*pooling].inputs[0] != node.inputs[1]) return;
    TakeOver(node, *pooling, is_torch ? kTorchMaxPoolGradOp : kMaxPoolReluGradOp);
    if (is_torch) node.attrs[std::string(kThroughReluAttr)] = true;
  }

  std::optional<int> SoleProduct(const FlowNode& reader, int input) const {
    const std::optional<int> gradient = SoleSource(reader, input, kFilterGradientOp);
    return gradient ? gradient : SoleSource(reader, input, "MatMul");
  }

  std::optional<ScaledProduct> FindProduct(const FlowNode& reader, int input) const {
    if (const std::optional<int> product = SoleProduct(reader, input)) {
      return ScaledProduct{*product};
    }
    const std::optional<int> multiply = SoleSource(reader, input, "Mul");
    for (int side = 0; multiply && side < 2; ++side) {
      if (const std::optional<int> product = SoleProduct(nodes_[*multiply], side)) {
        return ScaledProduct{*product, multiply, nodes_[*multiply].inputs[1 - side]};
      }
    }
    return std::nullopt;
  }

  void BecomeUpdate(FlowNode& node, std::string_view op, const ScaledProduct& product, Port base,
                    bool subtract) const {
    if (product.multiply) Absorb(node, *product.multiply);
    TakeOver(node, product.product, op);
    node.attrs["subtract"] = subtract;
    node.inputs.push_back(base);
    if (product.rate) node.inputs.push_back(*product.rate);
    if (nodes_[product.product].op == kFilterGradientOp) {
      node.attrs[std::string(kOfFilterAttr)] = true;
      std::rotate(node.inputs.begin() + 1, node.inputs.begin() + 2, node.inputs.end());
    }
  }

  void FuseUpdate(FlowNode& node) const {
    const bool subtract = node.op == "Sub";
    const bool broadcasts = node.op != "AddN";
    for (int side = 1; side >= (subtract ? 1 : 0); --side) {
      if (const std::optional<ScaledProduct> product = FindProduct(node, side)) {
        BecomeUpdate(node, kMatMulUpdateOp, *product, node.inputs[1 - side], subtract);
        node.attrs["broadcasts"] = broadcasts;
        return;
      }
    }
  }

  void FuseAssignment(FlowNode& node) const {
    const std::optional<int> update = SoleSource(node, 1, kMatMulUpdateOp);
    if (!update) return;
    const Port resource = node.inputs[0];
    const Attrs attrs = node.attrs;
    TakeOver(node, *update, kMatMulAssignOp);
    node.attrs.insert(attrs.begin(), attrs.end());
    node.inputs.insert(node.inputs.begin() + kUpdateBase + 1, resource);
  }

  void FuseAccumulation(FlowNode& node) const {
    if (const std::optional<ScaledProduct> product = FindProduct(node, 1)) {
      BecomeUpdate(node, kMatMulAccumulateOp, *product, node.inputs[0],
                   node.op == "AssignSubVariableOp");
    }
  }

  void FuseDescent(FlowNode& node) const {
    if (const std::optional<int> product = SoleProduct(node, 2)) {
      BecomeUpdate(node, kMatMulAccumulateOp, {.product = *product, .rate = node.inputs[1]},
                   node.inputs[0], true);
      node.attrs["descent"] = true;
    }
  }

  std::vector<FlowNode>& nodes_;
  std::vector<int> uses_;  // By data edges, control edges, results and effects.
};

}  // namespace

absl::Status KeepProductsPlain(FlowGraph& graph) {
  for (FlowNode& node : graph.nodes) {
    if (node.op.ends_with("MatMul") || node.op.ends_with("Conv2D") ||
        node.op == kFilterGradientOp) {
      node.attrs.emplace(kPlainAttr, true);
    }
  }
  return absl::OkStatus();
}

absl::Status FuseNetworks(FlowGraph& graph) {
  NetworkFuser(graph).Run();
  return graph.Tidy();
}

}  // namespace muster::internal
