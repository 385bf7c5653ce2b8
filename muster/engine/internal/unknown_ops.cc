#include "muster/engine/internal/unknown_ops.h"

#include <array>
#include <set>
#include <utility>

#include "muster/engine/support/node_scope.h"

namespace muster::internal {
namespace {

struct Remedy {
  std::string_view part_of_name;
  std::string_view advice;
};

constexpr std::array kRemedies = {
    Remedy{"PyFunc",
           "py_function, numpy_function and from_generator run Python; write that step with "
           "TensorFlow ops, or build the dataset with from_tensor_slices"},
    Remedy{"Mkl", "the client fused it for oneDNN; start Python with TF_ENABLE_ONEDNN_OPTS=0"},
    Remedy{"Xla", "XLA's own ops, which JAX computations use, are not available"},
    Remedy{"Cudnn", "cuDNN needs a GPU; build the model where TensorFlow sees none"},
    Remedy{"Reader", "TensorFlow 1's file readers are not available; read the files with tf.data"},
    Remedy{"Save", "a graph may not write files; return the values instead"},
    Remedy{"Write", "a graph may not write files; return the values instead"},
};

void AddFunctionsOf(const Attr& attr, const Graph& graph, std::vector<const GraphFunction*>& out) {
  if (const auto* name = attr.As<FunctionName>()) out.push_back(graph.FindFunction(name->name));
  if (const auto* list = attr.As<std::vector<Attr>>()) {
    for (const Attr& item : *list) AddFunctionsOf(item, graph, out);
  }
}

absl::Status Refusal(const std::set<std::string_view>& unknown) {
  std::vector<std::string> names;
  std::set<std::string_view> advice;
  for (const std::string_view op : unknown) {
    names.push_back(Quote(op));
    for (const Remedy& remedy : kRemedies) {
      if (op.find(remedy.part_of_name) != std::string_view::npos) advice.insert(remedy.advice);
    }
  }
  return Unimplemented("the graph needs ops that Muster does not have: ", Join(names, ", "),
                       advice.empty() ? "" : ". ", Join(advice, ". "));
}

}  // namespace

absl::Status RefuseUnknownOps(const Graph& graph, const GraphCut& cut, const OpTable& ops) {
  std::set<std::string_view> unknown;
  std::vector<const GraphFunction*> to_visit;
  const auto visit = [&](const NodeScope& scope) {
    for (int i = 0; i < std::ssize(scope.nodes()); ++i) {
      if (!scope.needed(i)) continue;
      const Node& node = scope.nodes()[i];
      if (const GraphFunction* const callee = graph.FindFunction(node.op)) {
        to_visit.push_back(callee);
      } else if (ops.Find(node.op) == nullptr || node.op.starts_with("_Muster")) {
        unknown.insert(node.op);  // The engine's own ops trust their attributes.
      }
      for (const auto& [name, attr] : node.attrs) {
        if (!name.starts_with('_')) AddFunctionsOf(attr, graph, to_visit);
      }
    }
  };

  MUSTER_ASSIGN_OR_RETURN(const NodeScope top, NodeScope::OfCut(graph, cut));
  visit(top);
  for (std::set<const GraphFunction*> seen = {nullptr}; !to_visit.empty();) {
    const GraphFunction* const function = to_visit.back();
    to_visit.pop_back();
    if (!seen.insert(function).second) continue;
    MUSTER_ASSIGN_OR_RETURN(const NodeScope body, NodeScope::OfFunction(*function));
    visit(body);
  }
  return unknown.empty() ? absl::OkStatus() : Refusal(unknown);
}

}  // namespace muster::internal
