#include "muster/executors/internal/computation_traits.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "muster/base/support/overloaded.h"
#include "muster/kernels/standard_ops.h"
#include "muster/values/support/find_attr.h"

namespace muster::internal {
namespace {

ComputationTraits Remembered(const Digest& digest, absl::FunctionRef<ComputationTraits()> find) {
  struct Entry {
    Digest digest;
    ComputationTraits traits;
  };
  thread_local std::array<Entry, 256> entries;
  const size_t place = digest.low % entries.size();
  if (entries[place].digest != digest) entries[place] = {digest, find()};
  return entries[place].traits;
}

bool HasSeed(const Node& node) {
  const auto is_set = [&](std::string_view attr) {
    const auto* const seed = FindAttr<int64_t>(node, attr);
    return seed != nullptr && *seed != 0;
  };
  return is_set("seed") || is_set("seed2");
}

ComputationTraits TraitsOfGraph(const Graph& graph) {
  return Remembered(graph.digest(), [&] {
    ComputationTraits traits;
    const auto add = [&](const Node& node) {
      const OpEffect effect = StandardOps()->TraitsOf(node.op).effect;
      traits |= {.has_seeded_op = HasSeed(node), .reads_clock = effect == OpEffect::kReadsClock};
    };
    std::ranges::for_each(graph.nodes(), add);
    for (const GraphFunction& function : graph.functions()) {
      std::ranges::for_each(function.nodes, add);
    }
    return traits;
  });
}

bool NeedsClients(std::string_view uri, const std::optional<Type>& type) {
  constexpr std::array<std::string_view, 7> kForAnyCount = {
      "federated_apply",           "federated_broadcast",        "federated_eval_at_server",
      "federated_value_at_server", "federated_value_at_clients", "federated_zip_at_server",
      "federated_zip_at_clients"};
  if (!uri.starts_with("federated_") || std::ranges::count(kForAnyCount, uri) > 0) return false;
  if (!uri.starts_with("federated_map")) return true;
  // A map follows the placement of its data, which only its type can tell.
  return type && type->is_function() && type->result().is_federated() &&
         type->result().placement() == Placement::kClients;
}

ComputationTraits FindTraits(const Computation& root) {
  ComputationTraits traits;
  // A computation may use one part many times, and may be too deep for recursion.
  absl::flat_hash_set<Digest> seen;
  std::vector<const Computation*> stack = {&root};
  while (!stack.empty()) {
    const Computation& part = *stack.back();
    stack.pop_back();
    if (!seen.insert(part.digest()).second) continue;
    std::visit(
        Overloaded{
            [&](const Computation::Leaf& leaf) { traits |= TraitsOfGraph(leaf.graph); },
            [&](const Computation::Intrinsic& intrinsic) {
              traits.needs_clients |= NeedsClients(intrinsic.uri, part.type());
            },
            [&](const Computation::Lambda& lambda) { stack.push_back(&lambda.result); },
            [&](const Computation::Block& block) {
              for (const auto& local : block.locals) stack.push_back(&local.value);
              stack.push_back(&block.result);
            },
            [&](const Computation::Call& call) {
              stack.push_back(&call.function);
              if (call.argument) stack.push_back(&*call.argument);
            },
            [&](const Computation::Tuple& tuple) {
              for (const Computation& element : tuple.elements) stack.push_back(&element);
            },
            [&](const Computation::Selection& selection) { stack.push_back(&selection.source); },
            [&](const Computation::Data&) { traits.refers_to_data = true; },
            [](const auto& /*childless*/) {}},
        part.form());
  }
  return traits;
}

}  // namespace

ComputationTraits& ComputationTraits::operator|=(const ComputationTraits& other) {
  has_seeded_op |= other.has_seeded_op;
  reads_clock |= other.reads_clock;
  needs_clients |= other.needs_clients;
  refers_to_data |= other.refers_to_data;
  return *this;
}

ComputationTraits TraitsOf(const Computation& computation) {
  return Remembered(computation.digest(), [&] { return FindTraits(computation); });
}

ComputationTraits TraitsOf(const Value& value) {
  if (value.is_tensor()) return {};
  if (value.is_computation()) return TraitsOf(value.computation());
  if (value.is_sequence()) return TraitsOfGraph(value.sequence().graph());
  ComputationTraits traits;
  for (const Value& part : value.is_tuple() ? value.elements() : value.members()) {
    traits |= TraitsOf(part);
  }
  return traits;
}

bool RefersToData(const Value& value) {
  if (value.is_tensor() || value.is_sequence()) return false;
  if (!value.is_computation()) {
    return std::ranges::any_of(value.is_tuple() ? value.elements() : value.members(), RefersToData);
  }
  const Computation& computation = value.computation();
  if (computation.As<Computation::Leaf>() != nullptr) return false;
  return computation.As<Computation::Data>() != nullptr || TraitsOf(computation).refers_to_data;
}

}  // namespace muster::internal
