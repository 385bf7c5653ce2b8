#include "muster/engine/internal/leaf_selection.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "muster/engine/support/leaf_binding.h"
#include "muster/engine/support/node_scope.h"

namespace muster::internal {
namespace {

using Output = std::pair<std::string, int>;

Output OutputOf(std::string_view tensor) {
  const absl::StatusOr<Edge> edge = Edge::Parse(tensor);
  return edge.ok() ? Output(edge->node, edge->index) : Output();
}

std::vector<Output> OutputsOf(const Binding& binding) {
  std::vector<Output> outputs;
  for (const std::string& tensor : BoundTensors(binding)) outputs.push_back(OutputOf(tensor));
  return outputs;
}

bool BindsTensorsOf(const Binding& binding, const Type& type) {
  if (binding.kind == Binding::Kind::kTensor) return type.is_tensor();
  return binding.kind == Binding::Kind::kTuple && type.is_tuple() &&
         std::ranges::equal(binding.elements, type.elements(), BindsTensorsOf);
}

// What each result is, once identities are seen through.
std::vector<Output> FindSources(const Computation::Leaf& leaf, const std::set<Output>& feeds) {
  std::map<Output, Output> identities;
  for (const Node& node : leaf.graph.nodes()) {
    if (node.op == "Identity" && node.inputs.size() == 1 && !feeds.contains({node.name, 0})) {
      identities[{node.name, 0}] = OutputOf(node.inputs[0]);
    }
  }
  std::vector<Output> sources = OutputsOf(leaf.result);
  for (Output& source : sources) {
    // Each is followed once, so this ends. Results that share one are no part of the parameter.
    while (auto identity = identities.extract(source)) source = std::move(identity.mapped());
  }
  return sources;
}

bool FindPath(const Binding& part, const Type& type, const std::vector<Output>& sources,
              const Type& wanted, std::vector<size_t>& path) {
  if (type == wanted && OutputsOf(part) == sources) return true;
  for (size_t i = 0; i < part.elements.size(); ++i) {
    path.push_back(i);
    if (FindPath(part.elements[i], type.elements()[i], sources, wanted, path)) return true;
    path.pop_back();
  }
  return false;
}

// For a value that fits the type.
bool HasNamesOf(const Value& value, const Type& type) {
  if (!value.is_tuple()) return true;
  const std::span<const Value> elements = value.elements();
  for (size_t i = 0; i < elements.size(); ++i) {
    if (value.names()[i].empty() && !type.names()[i].empty()) return false;
    if (!HasNamesOf(elements[i], type.elements()[i])) return false;
  }
  return true;
}

}  // namespace

std::optional<LeafSelection> LeafSelection::Find(const Computation::Leaf& leaf,
                                                 const Type& function) {
  const Type* const parameter = function.parameter();
  if (!leaf.parameter || parameter == nullptr || !BindsTensorsOf(*leaf.parameter, *parameter) ||
      !BindsTensorsOf(leaf.result, function.result())) {
    return std::nullopt;
  }
  const std::vector<Output> feeds = OutputsOf(*leaf.parameter);
  const std::set distinct(feeds.begin(), feeds.end());
  LeafSelection selection;
  selection.parameter_ = *parameter;
  if (distinct.size() == feeds.size() &&
      FindPath(*leaf.parameter, *parameter, FindSources(leaf, distinct), function.result(),
               selection.path_)) {
    return selection;
  }
  return std::nullopt;
}

const Value* LeafSelection::Select(const Value& argument) const {
  if (!argument.CheckType(parameter_).ok()) return nullptr;
  const Value* part = &argument;
  const Type* type = &parameter_;
  for (const size_t index : path_) {
    part = &(*part)[index];
    type = &type->elements()[index];
  }
  return HasNamesOf(*part, *type) ? part : nullptr;
}

}  // namespace muster::internal
