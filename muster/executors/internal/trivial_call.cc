#include "muster/executors/internal/trivial_call.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "muster/engine/internal/node_scope.h"

namespace muster::internal {
namespace {

// Given scalars and vectors, each gives one that is no longer than the longest.
constexpr auto kElementwiseOps = std::to_array<std::string_view>(
    {"Abs",         "Add",       "AddV2",    "Cast",       "DivNoNan",     "Equal",
     "Exp",         "FloorDiv",  "FloorMod", "Greater",    "GreaterEqual", "Identity",
     "Less",        "LessEqual", "Log",      "LogicalAnd", "LogicalNot",   "LogicalOr",
     "Maximum",     "Minimum",   "Mul",      "Neg",        "NoOp",         "NotEqual",
     "Placeholder", "RealDiv",   "SelectV2", "Sqrt",       "Square",       "Sub"});
static_assert(std::ranges::is_sorted(kElementwiseOps));

bool IsFewNumbers(const Tensor& tensor) {
  constexpr int64_t kLongest = 64;
  return tensor.rank() <= 1 && tensor.size() <= kLongest && IsPlain(tensor.dtype());
}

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
  bool IsArithmetic(const Graph& graph, const Node& node) {
    if (const GraphFunction* const callee = FindCallee(graph, node)) {
      return IsArithmetic(graph, callee->nodes);
    }
    if (node.op != "Const")
      return std::ranges::binary_search(kElementwiseOps, std::string_view(node.op));
    const auto attr = node.attrs.find("value");
    const Tensor* const value = attr == node.attrs.end() ? nullptr : attr->second.As<Tensor>();
    return value != nullptr && IsFewNumbers(*value);
  }

  int64_t budget_ = 64;
};

}  // namespace

bool IsTrivialCall(const Value& function, const std::optional<Value>& argument) {
  if (!function.is_computation()) return false;
  const auto* const leaf = function.computation().As<Computation::Leaf>();
  Inspection inspection;
  return leaf != nullptr && (!argument || inspection.HoldsOnlyNumbers(*argument)) &&
         inspection.IsArithmetic(leaf->graph, leaf->graph.nodes());
}

}  // namespace muster::internal
