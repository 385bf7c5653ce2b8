#include "muster/sites/policy/allowed_code.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "muster/base/status.h"
#include "muster/base/support/overloaded.h"
#include "muster/executors/support/passes/sink_checks.h"
#include "muster/kernels/standard_ops.h"

namespace muster::internal {
namespace {

absl::Status CheckNodes(const std::vector<Node>& nodes, const Graph& graph, OpCounts& ops) {
  for (const Node& node : nodes) {
    const Op* const op = StandardOps()->Find(node.op);
    if (op == nullptr) {
      if (graph.FindFunction(node.op) != nullptr) continue;
      return InvalidArgument("it has the op ", Quote(node.op),
                             ", which is not one of Muster's own");
    }
    if (op->traits.external) {
      return InvalidArgument("it has the op ", node.op, ", which reaches outside its graph");
    }
    if (op->traits.effect == OpEffect::kReadsClock) {
      return InvalidArgument("it has the op ", node.op, ", which reads a clock");
    }
    ++ops[node.op];
  }
  return absl::OkStatus();
}

absl::Status CheckGraph(const Graph& graph, OpCounts& ops) {
  for (const GraphFunction& function : graph.functions()) {
    MUSTER_RETURN_IF_ERROR(CheckNodes(function.nodes, graph, ops));
  }
  return CheckNodes(graph.nodes(), graph, ops);
}

// The engine would parse such a result and run it, and it may be made from numbers that no digest
// covers.
bool HasSerializedGraph(const Binding& result) {
  return result.kind == Binding::Kind::kSerializedSequence ||
         std::ranges::any_of(result.elements, HasSerializedGraph);
}

// Checks the node itself, and adds its children to `left`. It names each form, so that a new one
// fails to compile until someone has decided on it.
absl::Status CheckForm(const Computation& computation, std::vector<const Computation*>& left,
                       OpCounts& ops) {
  absl::Status status;
  std::visit(
      Overloaded{
          [&](const Computation::Leaf& leaf) {
            status = HasSerializedGraph(leaf.result)
                         ? InvalidArgument("it has a function that gives a graph as text")
                         : CheckGraph(leaf.graph, ops);
          },
          [&](const Computation::Intrinsic& intrinsic) {
            if (IsSelfContainedIntrinsic(intrinsic.uri)) return;
            status = InvalidArgument("it calls the intrinsic ", Quote(intrinsic.uri));
          },
          [&](const Computation::Data&) {
            status = InvalidArgument("it refers to data from inside a function");
          },
          [&](const Computation::Lambda& lambda) { left.push_back(&lambda.result); },
          [&](const Computation::Block& block) {
            for (const auto& local : block.locals) left.push_back(&local.value);
            left.push_back(&block.result);
          },
          [&](const Computation::Call& call) {
            left.push_back(&call.function);
            if (call.argument) left.push_back(&*call.argument);
          },
          [&](const Computation::Tuple& tuple) {
            for (const Computation& element : tuple.elements) left.push_back(&element);
          },
          [&](const Computation::Selection& selection) { left.push_back(&selection.source); },
          [](const Computation::Reference&) {}, [](const Computation::Literal&) {},
          [](const Computation::PlacementLiteral&) {}},
      computation.form());
  return status;
}

}  // namespace

absl::Status CheckCode(const Value& value, OpCounts& ops) {
  if (value.is_tensor()) return absl::OkStatus();
  if (value.is_sequence()) return CheckGraph(value.sequence().graph(), ops);
  if (!value.is_computation()) {
    for (const Value& part : value.is_tuple() ? value.elements() : value.members()) {
      MUSTER_RETURN_IF_ERROR(CheckCode(part, ops));
    }
    return absl::OkStatus();
  }
  for (std::vector<const Computation*> left = {&value.computation()}; !left.empty();) {
    const Computation& next = *left.back();
    left.pop_back();
    MUSTER_RETURN_IF_ERROR(CheckForm(next, left, ops));
  }
  return absl::OkStatus();
}

}  // namespace muster::internal
