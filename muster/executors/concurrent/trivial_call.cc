#include "muster/executors/concurrent/trivial_call.h"

#include <algorithm>
#include <array>

#include "muster/engine/support/node_scope.h"
#include "muster/kernels/standard_ops.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

// Gives up after a few nodes and elements, which also bounds its recursion.
class Inspection {
 public:
  bool HoldsOnlyNumbers(const Value& value) {
    if (--budget_ < 0) return false;
    if (value.is_tensor()) return IsFewNumbers(value.tensor());
    return value.is_tuple() && std::ranges::all_of(value.elements(), [&](const Value& element) {
             return HoldsOnlyNumbers(element);
           });
  }

  bool IsArithmetic(const Graph& graph, const std::vector<Node>& nodes) {
    budget_ -= std::ssize(nodes);
    return budget_ >= 0 &&
           std::ranges::all_of(nodes, [&](const Node& node) { return IsArithmetic(graph, node); });
  }

 private:
  // Whether all the tensors so far, broadcast together, would still be small.
  bool IsFewNumbers(const Tensor& tensor) {
    constexpr int64_t kMostElements = 256;
    if (!IsPlain(tensor.dtype()) || tensor.rank() > std::ssize(widest_)) return false;
    int64_t elements = 1;
    for (int axis = 0; axis < std::ssize(widest_); ++axis) {
      const int64_t size = axis < tensor.rank() ? tensor.dim(tensor.rank() - 1 - axis) : 1;
      if (size > kMostElements) return false;
      widest_[axis] = std::max(widest_[axis], size);
      elements *= widest_[axis];
    }
    return elements <= kMostElements;
  }

  bool IsArithmetic(const Graph& graph, const Node& node) {
    if (const GraphFunction* const callee = FindCallee(graph, node)) {
      return IsArithmetic(graph, callee->nodes);
    }
    if (node.op == "Placeholder" || node.op == "Identity" || node.op == "NoOp") return true;
    if (node.op != "Const") {
      const OpTraits& traits = StandardOps()->TraitsOf(node.op);
      return traits.elementwise && traits.duration == OpDuration::kBrief;
    }
    const auto* const value = FindAttr<Tensor>(node, "value");
    return value != nullptr && IsFewNumbers(*value);
  }

  int64_t budget_ = 64;
  std::array<int64_t, 4> widest_ = {1, 1, 1, 1};  // From the last axis backwards.
};

}  // namespace

bool IsTrivialCall(const Value& function, const Value* argument) {
  if (!function.is_computation()) return false;
  const auto* const leaf = function.computation().As<Computation::Leaf>();
  Inspection inspection;
  return leaf != nullptr && (argument == nullptr || inspection.HoldsOnlyNumbers(*argument)) &&
         inspection.IsArithmetic(leaf->graph, leaf->graph.nodes());
}

}  // namespace muster::internal
